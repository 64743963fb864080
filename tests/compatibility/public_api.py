"""Every public name, argument and flag, one a line. Run it to print them."""

import enum
import importlib
import inspect

import click

import maptools
from maptools import client, core
from maptools.cli.app import group
from maptools.core import errors
from maptools.export import request
from maptools.pipeline.options import CompileKeywords
from maptools.sweep import plan
from maptools_server.main import command as server_command

STAGES = [
    "frontend.import_model",
    "quant.quantize",
    "tiling.tile",
    "noc.place",
    "noc.route",
    "deploy.deploy",
    "sim.calibrate",
    "analysis.analyze",
]


def public_api():
    for module in (maptools, core, client):
        for name in module.__all__:
            yield from _described(f"{module.__name__}.{name}", getattr(module, name))
    for stage in STAGES:
        module, name = stage.split(".")
        function = getattr(importlib.import_module(f"maptools.{module}"), name)
        yield from _described(f"maptools.{stage}", function)
    yield from (f"maptools.compile({keyword}=)" for keyword in CompileKeywords.__annotations__)
    yield from (f"maptools.sweep({key}=)" for key in plan.KEYS)
    yield from (f"$ maptools export --parts {part}" for part in request.PARTS)
    for name, error in inspect.getmembers(errors, inspect.isclass):
        if issubclass(error, errors.MaptoolsError):
            yield f"maptools.core.errors.{name} {error.reason}"
    context = click.Context(group)
    for name in group.list_commands(context):
        yield from _flags(f"$ maptools {name}", group.get_command(context, name))
    yield from _flags("$ maptools-server", server_command)


def _described(path, value):
    yield path
    if inspect.isfunction(value) or inspect.ismethod(value):
        yield from _arguments(path, value)
    # Messages are held by `buf breaking`.
    elif inspect.isclass(value) and not hasattr(value, "DESCRIPTOR"):
        if issubclass(value, enum.Enum):
            yield from (f"{path}.{member.name}" for member in value)
            return
        if not issubclass(value, Exception):
            yield from _arguments(path, value)
        ours = [base for base in value.__mro__ if base.__module__.startswith("maptools")]
        for name in sorted({name for base in ours for name in vars(base) if name[0] != "_"}):
            yield from _described(f"{path}.{name}", getattr(value, name))


def _arguments(path, function):
    named = [
        each for each in inspect.signature(function).parameters.values() if each.name != "self"
    ]
    for position, argument in enumerate(named):
        if argument.kind == argument.KEYWORD_ONLY:
            yield f"{path}({argument.name}=)"
        elif argument.kind == argument.POSITIONAL_OR_KEYWORD:
            yield f"{path}({position}: {argument.name})"
        if argument.default is not argument.empty:
            yield f"{path}({argument.name} is optional)"


def _flags(path, command):
    yield path
    for option in command.params:
        if isinstance(option, click.Option):
            yield from (f"{path} {flag}" for flag in (*option.opts, *option.secondary_opts))
            yield from (
                f"{path} {option.opts[-1]} {c}" for c in getattr(option.type, "choices", ())
            )


if __name__ == "__main__":
    print("\n".join(public_api()))

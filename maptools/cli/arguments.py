"""Kinds of argument that several commands share."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click
from google.protobuf.descriptor import EnumDescriptor

from maptools.core.age import age_seconds
from maptools.core.enums import enum_words, parse_enum
from maptools.core.errors import OptionError
from maptools.core.parsing import parse_sizes

# A missing file is a refusal with our own message, not wrong usage.
FILE = click.Path(path_type=Path, readable=False)


class Sizes(click.ParamType[tuple[int, ...]]):
    """Whole numbers such as 1152x256."""

    name = "sizes"

    def __init__(self, count: int | None = None) -> None:
        self.count = count

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return parse_sizes(value, "", self.count)
        except OptionError as error:
            self.fail(error.message.removeprefix(": "), param, ctx)


class Word(click.Choice[str]):
    """A value of one of the schema's enums, in any letter case."""

    def __init__(self, descriptor: EnumDescriptor) -> None:
        self.descriptor = descriptor
        super().__init__(list(enum_words(descriptor).values()))

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> str:
        try:
            return enum_words(self.descriptor)[parse_enum(self.descriptor, value, "")]
        except OptionError as error:
            self.fail(error.message.removeprefix(": "), param, ctx)


def _input_shapes(ctx: click.Context, param: click.Parameter, given: tuple[str, ...]) -> Any:
    shapes = {}
    for text in given:
        name, _, sizes = text.rpartition("=")
        if not name or name in shapes:
            raise click.BadParameter(f"expected NAME=1x3x224x224, once for each name, not {text!r}")
        shapes[name] = Sizes().convert(sizes, param, ctx)
    return shapes


input_shape_option = click.option(
    "--input-shape",
    "input_shapes",
    multiple=True,
    callback=_input_shapes,
    metavar="NAME=1x3x224x224",
    help="The shape of an input with dynamic sizes.",
)


def key_and_value(text: str) -> tuple[str, str]:
    """Split what follows --set."""
    key, _, value = text.partition("=")
    if not key or not value:
        raise click.BadParameter(f"expected KEY=VALUE, as in precision.adc_bits=6, not {text!r}")
    return key, value


def _chip_changes(ctx: click.Context, param: click.Parameter, given: tuple[str, ...]) -> Any:
    changes = {}
    for key, value in map(key_and_value, given):
        if key in changes:
            raise OptionError(f"the key {key!r} is set twice", key)
        changes[key] = value
    return changes


set_option = click.option(
    "--set",
    multiple=True,
    callback=_chip_changes,
    metavar="KEY=VALUE",
    help="Change one key of the chip, as in precision.adc_bits=6. It may be repeated.",
)


def _age(ctx: click.Context, param: click.Parameter, text: str | None) -> str | None:
    if text is not None:
        age_seconds(text)  # refused before any work
    return text


def analog_options(command: Callable[..., None]) -> Callable[..., None]:
    command = click.option(
        "--age",
        callback=_age,
        metavar="1h|1d|365d",
        help="The time since the cells were programmed. It implies --analog.",
    )(command)
    text = "Simulate the array's reads, cell errors and ADCs."
    return click.option("--analog", is_flag=True, help=text)(command)

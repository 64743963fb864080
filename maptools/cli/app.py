"""The command group, and turning errors into messages and exit codes."""

import gc
import importlib
import io
import os
import signal
import sys
import warnings
from typing import Any

import click

from maptools.core.errors import DataWarning, MaptoolsError
from maptools.support.text import printable
from maptools.version import __version__

# Each module defines `command`. They are listed in the order of a user's work.
_MODULES = {
    "demo": "demo",
    "compile": "compile",
    "verify": "verify",
    "run": "run",
    "eval": "evaluate",
    "inspect": "inspect",
    "report": "report",
    "sweep": "sweep",
    "convert": "convert",
    "strip": "strip",
    "relocate": "relocate",
    "diff": "diff",
    "export": "export",
    "export-host": "export_host",
    "chip": "chip",
    "codegen": "codegen",
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _MODULES:
            return None
        command: click.Command = importlib.import_module(
            f"maptools.cli.{_MODULES[cmd_name]}"
        ).command
        return command


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="maptools")
def group() -> None:
    """Compile a trained CNN (ONNX) for a tiled compute-in-memory chip.

    Exit status: 0 success, 1 a refusal or a failed check, 2 wrong usage.
    """


def _show_warning(message: Warning | str, *place: Any, **more: Any) -> None:
    text = message.message if isinstance(message, DataWarning) else str(message)
    click.echo(f"warning: {printable(text)}", err=True)


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    # Unwinding removes a half-written draft, which dying on the spot would leave behind.
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    warnings.simplefilter("always", DataWarning)
    warnings.showwarning = _show_warning
    try:
        group(prog_name="maptools")
    except MaptoolsError as error:
        sys.exit(f"error: {printable(error.message, keep_lines=True)}")
    except OSError as error:
        # Most likely standard output, whose unwritten rest would fail again on exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        sys.exit(f"error: {printable(str(error))}")
    except MemoryError:
        sys.exit("error: out of memory")
    finally:
        # Otherwise Python searches all that numba has loaded for cycles, just before it exits.
        gc.freeze()

"""The `maptools` command. Results go to stdout and progress to stderr."""

from maptools.cli.app import main

__all__ = ["main"]

"""maptools convert"""

from pathlib import Path

import click

from maptools.cli.arguments import FILE
from maptools.core import load
from maptools.core.storage import TEXT_SUFFIXES


@click.command()
@click.argument("artifact", type=FILE)
@click.option("-o", "--output", required=True, type=FILE, help="A .pb, .json or .txtpb file.")
def command(artifact: Path, output: Path) -> None:
    """Convert an artifact between .pb, .json and .txtpb."""
    if output.suffix.lower() not in (".pb", *TEXT_SUFFIXES):
        raise click.BadParameter("the name must end in .pb, .json or .txtpb", param_hint="--output")
    load(artifact).save(output)

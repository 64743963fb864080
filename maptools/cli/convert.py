"""maptools convert"""

from pathlib import Path

import click

from maptools.cli.arguments import FILE
from maptools.verbs import convert


@click.command()
@click.argument("artifact", type=FILE)
@click.option("-o", "--output", required=True, type=FILE, help="A .pb, .json or .txtpb file.")
def command(artifact: Path, output: Path) -> None:
    """Convert an artifact between .pb, .json and .txtpb."""
    convert(artifact, output)

"""maptools chip"""

import json

import click

from maptools.cli.arguments import set_option
from maptools.core import load_chip
from maptools.support.proto_json import as_json


@click.command()
@click.argument("source", metavar="[FILE|PRESET]", default="default")
@set_option
def command(source: str, set: dict[str, str]) -> None:
    """Check a chip, and print it as a JSON chip file with every default filled in."""
    click.echo(json.dumps(as_json(load_chip(source, set=set)), indent=2))

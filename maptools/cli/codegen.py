"""maptools codegen"""

from pathlib import Path

import click

from maptools.bindings import LANGUAGES, codegen
from maptools.cli.arguments import FILE
from maptools.support.text import printable


@click.command()
@click.option("--lang", required=True, type=click.Choice(list(LANGUAGES)), help="The language.")
@click.option("-o", "--output", required=True, type=FILE, metavar="FOLDER", help="Where to write.")
@click.option("--grpc/--no-grpc", default=True, help="Include the service's client (the default).")
@click.option("--force", is_flag=True, help="Also replace files that you wrote or edited.")
def command(lang: str, output: Path, grpc: bool, force: bool) -> None:
    """Generate the messages and the service's client for a language."""
    files = codegen(lang, output, grpc=grpc, force=force)
    click.echo(printable(f"{output} has {len(files)} generated files"))
    click.echo(f"to build them, run this there: {LANGUAGES[lang].build}")

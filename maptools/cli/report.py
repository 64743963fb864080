"""maptools report"""

from pathlib import Path

import click

from maptools.cli.arguments import FILE
from maptools.cli.terminal import show_progress
from maptools.report import PARTS
from maptools.support.text import printable
from maptools.verbs import report


@click.command()
@click.argument("artifact", metavar="OUT.pb", type=FILE)
@click.option(
    "-o",
    "--output",
    type=FILE,
    default="report.html",
    show_default=True,
    help="A page (.html), a drawing (.svg, .dot) or a table (.csv).",
)
@click.option(
    "--part",
    type=click.Choice(PARTS, case_sensitive=False),
    help="Which drawing or table. [default: floor-plan, layers]",
)
def command(artifact: Path, output: Path, part: str | None) -> None:
    """Show a mapping as a page that works offline, or export one part of it."""
    with show_progress() as progress:
        progress("open", 0, 1)
        report(artifact, output, part, progress=progress)
    click.echo(printable(f"saved {output}"))

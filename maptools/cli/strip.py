"""maptools strip"""

from pathlib import Path

import click

from maptools.bringup import strip
from maptools.cli.arguments import FILE
from maptools.core.storage import INLINE_LIMIT, weights_file_name, weights_files_beside
from maptools.support.files import check_output
from maptools.support.text import printable
from maptools.support.units import with_prefix


@click.command()
@click.argument("artifact", type=FILE)
@click.option("-o", "--output", required=True, type=FILE, metavar="OUT.pb")
@click.option("--weights-beside", is_flag=True, help="Put the weights in a file of their own.")
@click.option("--keep-chip", is_flag=True, help="Keep the chip, with its timing and its errors.")
def command(artifact: Path, output: Path, weights_beside: bool, keep_chip: bool) -> None:
    """Write an artifact with only what a runtime needs."""
    check_output(output, artifact, *weights_files_beside(artifact))
    stripped, limit = strip(artifact, keep_chip=keep_chip), 0 if weights_beside else INLINE_LIMIT
    stripped.save(output, limit)
    table, text = (
        stripped.params.table(),
        f"saved {output}, {with_prefix(output.stat().st_size, 'B')}",
    )
    if table.size > limit:
        text += f", and beside it {weights_file_name(table)}, {with_prefix(table.size, 'B')}"
    click.echo(printable(text))

"""maptools relocate"""

from pathlib import Path

import click

from maptools.bringup import diff, relocate
from maptools.cli.arguments import FILE, set_option
from maptools.cli.diff import count_rows
from maptools.cli.terminal import print_table, print_warnings, show_progress
from maptools.core.storage import weights_files_beside
from maptools.support.files import check_output
from maptools.support.text import printable
from maptools.support.units import plain, with_prefix
from maptools.verbs import inspect


@click.command()
@click.argument("artifact", type=FILE)
@click.option("-o", "--output", required=True, type=FILE, metavar="OUT.pb")
@click.option("--chip", metavar="DIE.toml", help="The die's faults, as in a chip file.")
@set_option
def command(artifact: Path, output: Path, chip: str | None, set: dict[str, str]) -> None:
    """Fit a finished mapping to one die's faults, moving as little as it can."""
    if chip is None and not set:
        raise click.UsageError("give the die's faults with --chip or --set")
    check_output(output, artifact, chip, *weights_files_beside(artifact))
    with show_progress() as progress:
        moved = relocate(artifact, chip, set=set, progress=progress)
        difference = diff(artifact, moved)
        moved.save(output)
    print_warnings(moved.mapping)
    old, new = inspect(artifact), moved.summary
    rates = f"{plain(old.frames_per_second)} to {plain(new.frames_per_second)}"
    loads = f"{with_prefix(old.hop_load)} to {with_prefix(new.hop_load)}"
    rows = [*count_rows(difference), ("hop load", loads)]
    print_table(rows + [("device frames/s", rates)] * bool(new.frames_per_second))
    click.echo(printable(f"verified and saved {output}"))

"""maptools export"""

from collections import Counter
from pathlib import Path

import click

from maptools.cli.arguments import FILE, Sizes
from maptools.cli.terminal import print_table, show_progress
from maptools.core.errors import DataError
from maptools.data.npz import read_arrays
from maptools.export import export
from maptools.export.request import ARITHMETICS, PARTS
from maptools.support.text import printable
from maptools.support.units import counted, with_prefix


@click.command()
@click.argument("artifact", type=FILE)
@click.option(
    "-o", "--output", required=True, type=FILE, metavar="FOLDER", help="A new or an empty folder."
)
@click.option(
    "--parts",
    metavar="PART,PART",
    help=f"Some of {', '.join(PARTS)}. The default is all that are possible.",
)
@click.option(
    "-i", "--input", "source", type=FILE, metavar="IN.npz", help="Inputs for the golden streams."
)
@click.option(
    "--arithmetic",
    type=click.Choice(ARITHMETICS),
    default="adc",
    show_default=True,
    help="Of the golden streams: exact integers, ADCs on ideal cells, or also the cells' errors.",
)
@click.option(
    "--tile",
    "tiles",
    multiple=True,
    type=Sizes(4),
    metavar="L,C,B,I",
    help="Write cells and golden streams only for this tile. It may be repeated.",
)
@click.option("--chip", metavar="FILE|PRESET", help="For an artifact that was stripped of its own.")
@click.option("--replace", is_flag=True, help="Replace an earlier export in the folder.")
def command(
    artifact: Path,
    output: Path,
    parts: str | None,
    source: Path | None,
    arithmetic: str,
    tiles: tuple[tuple[int, ...], ...],
    chip: str | None,
    replace: bool,
) -> None:
    """Write memory images, a C header, golden streams and a packet trace."""
    inputs = read_arrays(source) if source else None
    with show_progress() as progress:
        try:
            manifest = export(
                artifact,
                output,
                parts=parts,
                inputs=inputs,
                arithmetic=arithmetic,
                tiles=tiles or None,
                chip=chip,
                replace=replace,
                progress=progress,
            )
        except DataError as error:
            raise DataError(f"{source}: {error.message}", error.field) from error
    for note in manifest["notes"]:
        click.echo(f"warning: {printable(note)}", err=True)
    files, sizes = Counter[str](), Counter[str]()
    for name, entry in manifest["files"].items():
        top = "".join(name.partition("/")[:2])
        files[top] += 1
        sizes[top] += entry["bytes"]
    print_table((top, counted(files[top], "file"), with_prefix(sizes[top], "B")) for top in files)

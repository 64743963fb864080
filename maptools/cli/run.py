"""maptools run"""

import os
from pathlib import Path
from typing import TYPE_CHECKING

import click

from maptools.cli.arguments import FILE, analog_options
from maptools.cli.data import range_rows
from maptools.cli.remote import server_options
from maptools.cli.terminal import print_table, show_progress
from maptools.core import Artifact, load
from maptools.core.errors import DataError
from maptools.core.storage import weights_files_beside
from maptools.data.feeds import check_feeds
from maptools.data.npz import read_arrays, write_arrays
from maptools.data.ranges import measure
from maptools.support.files import check_output
from maptools.support.text import printable

if TYPE_CHECKING:
    from maptools.client import Client


def load_to_run(path: Path, analog: bool) -> Artifact:
    """Load an artifact, with a warning if it does not verify. Running it may show why."""
    from maptools.verify import find_problems

    artifact = load(path)
    if problems := find_problems(artifact, figures=False):
        text = f"{path} does not verify, so its results may be wrong: {problems[0].message}"
        click.echo(f"warning: {printable(text)}", err=True)
    if analog and not artifact.mapping.HasField("chip"):
        text = f"{path} was stripped of its chip, so --analog has none of its cells' errors"
        click.echo(f"warning: {printable(text)}", err=True)
    return artifact


@click.command()
@click.argument("path", metavar="OUT.pb", type=FILE)
@click.option(
    "-i",
    "--input",
    "source",
    required=True,
    type=FILE,
    metavar="IN.npz",
    help="Arrays under the model's input names, or one array in an .npy file.",
)
@click.option(
    "-o",
    "--output",
    required=True,
    type=FILE,
    metavar="OUT.npz",
    help="Gets the outputs under their names in the model.",
)
@analog_options
@click.option(
    "--trace", type=FILE, metavar="TRACE.npz", help="Gets each tile's inputs and outputs."
)
@server_options
def command(
    path: Path,
    source: Path,
    output: Path,
    analog: bool,
    age: str | None,
    trace: Path | None,
    client: "Client | None",
) -> None:
    """Simulate an artifact, tile by tile."""
    from maptools.sim import Simulator

    if trace and client:
        raise click.UsageError("--trace works only here, not with --server")
    if trace and os.path.realpath(trace) == os.path.realpath(output):
        raise click.UsageError("--trace and --output name the same file")
    for target in filter(None, (output, trace)):
        check_output(target, path, source, *weights_files_beside(path))
    inputs, artifact = read_arrays(source), load_to_run(path, analog or age is not None)
    with show_progress() as progress:
        try:
            if client:
                outputs = client.run(artifact, inputs, analog, age=age, progress=progress)
            elif trace:
                outputs, vectors = Simulator(artifact, analog, age).trace(inputs, progress=progress)
            else:
                outputs = Simulator(artifact, analog, age).run(inputs, progress)
        except DataError as error:
            raise DataError(f"{source}: {error.message}", error.field) from error
    write_arrays(output, outputs)
    if trace:
        write_arrays(trace, vectors)
    print_table((name, array.dtype, list(array.shape)) for name, array in outputs.items())
    frames = check_feeds(artifact.mapping.deployment.inputs, inputs)
    print_table(range_rows(read.to_message() for read in measure(frames)))

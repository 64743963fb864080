"""maptools run"""

from pathlib import Path

import click

from maptools.cli.arguments import FILE, refuse_overwriting
from maptools.cli.terminal import print_table, show_progress
from maptools.core import load
from maptools.core.errors import DataError
from maptools.core.npz import read_arrays, write_arrays


@click.command()
@click.argument("artifact", metavar="OUT.pb", type=FILE)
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
@click.option("--analog", is_flag=True, help="Simulate bit-serial inputs, cell errors and ADCs.")
@click.option(
    "--trace", type=FILE, metavar="TRACE.npz", help="Gets each tile's inputs and outputs."
)
def command(artifact: Path, source: Path, output: Path, analog: bool, trace: Path | None) -> None:
    """Simulate an artifact, tile by tile."""
    from maptools.sim import Simulator

    if trace and trace.resolve() == output.resolve():
        raise click.UsageError("--trace and --output name the same file")
    for target in filter(None, (output, trace)):
        refuse_overwriting(target, artifact, source)
    inputs = read_arrays(source)
    with show_progress() as progress:
        simulator = Simulator(load(artifact), analog)
        try:
            if trace:
                outputs, vectors = simulator.trace(inputs, progress=progress)
                write_arrays(trace, vectors)
            else:
                outputs = simulator.run(inputs, progress)
        except DataError as error:
            raise DataError(f"{source}: {error}", error.field) from error
    write_arrays(output, outputs)
    print_table((name, array.dtype, list(array.shape)) for name, array in outputs.items())

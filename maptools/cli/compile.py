"""maptools compile"""

import gc
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from maptools.cli.arguments import FILE, Sizes, Word, input_shape_option, set_option
from maptools.cli.data import image_options, range_rows
from maptools.cli.remote import server_options
from maptools.cli.terminal import print_table, print_warnings, show_progress
from maptools.core.errors import FileError
from maptools.core.storage import is_artifact_file, weights_files_beside
from maptools.data.samples import ImageOptions
from maptools.pipeline import compile
from maptools.pipeline.replicate import planned_rate
from maptools.report.overview import overview
from maptools.support.files import check_output, path_kind
from maptools.support.text import printable
from maptools.support.units import plain
from maptools.v1.mapping_pb2 import Mapping
from maptools.v1.noc_pb2 import DLEMethod, DREMethod
from maptools.v1.options_pb2 import Effort, FcTarget, NNModelArch, Stage
from maptools.v1.quant_pb2 import CalibrationMethod

if TYPE_CHECKING:
    from maptools.client import Client

# Compiling makes many objects that last, which Python's usual 700 would search again and again.
_OBJECTS_BETWEEN_COLLECTIONS = 20_000


@click.command()
@click.argument("source", metavar="MODEL.onnx|PARTIAL.pb", type=FILE)
@click.option("-o", "--output", required=True, type=FILE, metavar="OUT.pb", help="The artifact.")
@click.option(
    "--chip",
    metavar="FILE|PRESET",
    help="A TOML or JSON file, or a preset: default, basic, isaac, hermes or sonos.",
)
@click.option("--xbar", type=Sizes(2), metavar="ROWSxCOLS", help="The size of a crossbar.")
@click.option("--mesh", type=Sizes(2), metavar="WxH", help="[default: the smallest square]")
@click.option("--streams-per-tile", type=int, metavar="N", help="Cast inputs of a tile.")
@set_option
@click.option(
    "--replicate/--no-replicate",
    default=None,
    help="Copy and pack layers for the highest rate on the mesh.",
)
@click.option("--fps", type=float, metavar="N", help="Reach this rate with the fewest tiles.")
@click.option("--chips", metavar="N|auto", help="Run side by side on up to this many chips.")
@click.option(
    "--reprogram/--no-reprogram",
    default=None,
    help="Run in phases, and write the chips again for each.",
)
@click.option("--batch", type=int, metavar="N", help="Frames in each phase. [default: 1]")
@click.option("--place", type=Word(DLEMethod.DESCRIPTOR), help="[default: anneal]")
@click.option("--route", type=Word(DREMethod.DESCRIPTOR), help="[default: negotiated]")
@click.option("--effort", type=Word(Effort.DESCRIPTOR), help="[default: normal]")
@click.option("--seed", type=click.IntRange(0, 2**64 - 1), metavar="N", help="[default: 0]")
@input_shape_option
@click.option("--fc", type=Word(FcTarget.DESCRIPTOR), help="Where Gemm runs. [default: host]")
@click.option(
    "--host", multiple=True, metavar="PATTERN", help="Keep operators with such names on the host."
)
@click.option(
    "--random-weights", is_flag=True, default=None, help="Make up weights whose file is missing."
)
@click.option("--quantize", type=int, metavar="BITS", help="Compute in integers of 2 to 8 bits.")
@click.option(
    "--calibration",
    metavar="X.npz|FOLDER|random",
    help="Sample inputs for --quantize: arrays, a folder of images, or noise.",
)
@click.option(
    "--calibration-method", type=Word(CalibrationMethod.DESCRIPTOR), help="[default: mse]"
)
@click.option("--arch", type=Word(NNModelArch.DESCRIPTOR), help="A label; no stage reads it.")
@click.option(
    "--start-at", type=Word(Stage.DESCRIPTOR), metavar="STAGE", help="Run again from this stage."
)
@click.option("--stop-after", type=Word(Stage.DESCRIPTOR), help="Save a partial artifact.")
@server_options
@image_options
def command(
    source: Path,
    output: Path,
    calibration: str | None,
    images: ImageOptions,
    client: "Client | None",
    **keywords: Any,
) -> None:
    """Compile a model, or resume from a partial artifact, and verify the result."""
    _check_output(output, source, calibration, keywords["chip"])
    if calibration and calibration.lower() == "random":
        calibration, keywords["random_calibration"] = None, True
    if images != ImageOptions():
        if not calibration:
            raise click.UsageError("--image-size, --mean and --std need --calibration FOLDER")
        keywords["images"] = images
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    with show_progress() as progress:
        artifact = (client.compile if client else compile)(
            source, calibration=calibration, progress=progress, **keywords
        )
        progress("save", 0, 1)
        artifact.save(output)
        progress("summary", 0, 1)
        ranges = range_rows(artifact.mapping.quantization.input_ranges, "calibration")
        rows = overview(artifact.mapping) + ranges + _replication_hint(artifact.mapping)
    print_warnings(artifact.mapping)
    print_table(rows)
    click.echo(printable(f"verified and saved {output}"))


def _replication_hint(mapping: Mapping) -> list[tuple[str, str]]:
    if mapping.HasField("replication") or not mapping.analysis.tiles or mapping.summary.phases > 1:
        return []
    rate = plain(planned_rate(mapping))
    return [("replication", f"none; --replicate would reach up to {rate} frames/s on this mesh")]


def _check_output(output: Path, source: Path, *others: str | None) -> None:
    """Refuse now what saving would refuse after the work, or would destroy."""
    check_output(output, *others, *weights_files_beside(source))
    if not is_artifact_file(source):
        check_output(output, source)
        # Listing a model's data files reads it whole, which replacing an artifact need not do.
        if output.exists() and not is_artifact_file(output) and path_kind(source) == "file":
            from maptools.frontend import external_data_files

            check_output(output, *(source.parent / name for name in external_data_files(source)))
    if output.suffix.lower() == ".onnx":
        raise FileError(f"{output} would be an artifact, not an ONNX model; name it OUT.pb")

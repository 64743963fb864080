"""maptools eval"""

import json
import math
from pathlib import Path
from statistics import fmean
from typing import Any

import click

from maptools.cli.arguments import FILE, analog_options
from maptools.cli.data import image_options, range_rows
from maptools.cli.run import load_to_run
from maptools.cli.terminal import print_table, show_progress
from maptools.core.limits import MAX_SEEDS
from maptools.data.samples import ImageOptions
from maptools.support.proto_json import as_json
from maptools.support.units import counted
from maptools.v1.evaluation_pb2 import Evaluation, OutputAgreement

_CLASSES_SHOWN = 20


@click.command()
@click.argument("path", metavar="OUT.pb", type=FILE)
@click.option(
    "--data",
    required=True,
    type=FILE,
    metavar="TEST.npz|FOLDER",
    help="Samples `x` and their classes `y`, or a folder of images for each class. "
    "With --against, the classes are optional.",
)
@click.option(
    "--classes",
    type=FILE,
    metavar="NAMES.txt",
    help="For a folder: the name of each of the model's classes on a line, in their order.",
)
@analog_options
@click.option(
    "--seeds",
    type=click.IntRange(1, MAX_SEEDS),
    metavar="N",
    help="Program this many chips, and give the mean and the spread. It implies --analog.",
)
@click.option(
    "--against",
    type=FILE,
    metavar="MODEL.onnx",
    help="Add the agreement with this model, its accuracy, and each layer's signal.",
)
@click.option("--json", "in_json", is_flag=True, help="Print the Evaluation message.")
@image_options
def command(
    path: Path,
    data: Path,
    classes: Path | None,
    analog: bool,
    age: str | None,
    seeds: int | None,
    against: Path | None,
    in_json: bool,
    images: ImageOptions,
) -> None:
    """Measure accuracy in the simulator, by labels or against the model."""
    from maptools.sim import evaluate

    artifact = load_to_run(path, analog or age is not None or seeds is not None)
    with show_progress() as progress:
        result = evaluate(
            artifact,
            data,
            analog=analog,
            age=age,
            seeds=seeds,
            against=against,
            images=images,
            classes=classes,
            progress=progress,
        )
    has_labels = not math.isnan(result.top1)
    if in_json:
        absent = () if has_labels else ("top1", "top5")
        fields = {key: value for key, value in as_json(result).items() if key not in absent}
        click.echo(json.dumps(fields, indent=2))
    else:
        _print(result, has_labels)


def _print(result: Evaluation, has_labels: bool) -> None:
    def spread(name: Any, form: str) -> str:
        if not result.deviation.HasField(name):
            return ""
        values = [getattr(chip, name) for chip in result.chips]
        deviation = getattr(result.deviation, name)
        return f" +- {deviation:{form}}, from {min(values):{form}} to {max(values):{form}}"

    def accuracy(name: str) -> str:
        models = f" (the model: {getattr(result, f'model_{name}'):.2%})"
        ours = f"{getattr(result, name):.2%}{spread(name, '.2%')}"
        return ours + models * result.HasField("model_top1")

    lines = [("samples", f"{result.samples:,}")]
    if len(result.chips) > 1:
        lines.append(("chips", f"{len(result.chips):,}; figures are mean +- standard deviation"))
    if has_labels:
        lines += [("top-1", accuracy("top1")), ("top-5", accuracy("top5"))]
    if result.HasField("agreement"):
        share = f"{result.agreement:.2%}{spread('agreement', '.2%')}"
        lines.append(("agreement", f"{share} of the samples get the model's class"))
    lines += [("output", f"{entry.output}: {_nearness(entry)}") for entry in result.outputs]
    if text := spread("snr_db", ".1f"):
        lowest = fmean(chip.snr_db for chip in result.chips)
        lines.append(("lowest signal", f"{lowest:.1f}{text} dB"))
    lines += range_rows(result.input_ranges)
    for entry in result.classes[:_CLASSES_SHOWN]:
        lines.append(
            (f"class {entry.label}", f"{entry.folder}/, {counted(entry.samples, 'image')}")
        )
    if (rest := len(result.classes) - _CLASSES_SHOWN) > 0:
        lines.append(("", f"and {rest:,} more, which --json lists"))
    print_table(lines)
    if result.layers:
        click.echo()
        rows = [(f"{entry.snr_db:6.1f} dB", entry.layer, entry.tensor) for entry in result.layers]
        print_table([("      SNR", "layer", "tensor"), *rows])


def _nearness(entry: OutputAgreement) -> str:
    if entry.HasField("equal_share"):
        return f"{entry.equal_share:.2%} of its values are the model's"
    if not entry.HasField("snr_db"):
        return "no figure, since it is constant, not finite, or of another shape than the model's"
    worst = f"; its worst channel, {entry.worst_channel}, has {entry.worst_channel_snr_db:.1f} dB"
    return f"{entry.snr_db:.1f} dB of signal" + worst * entry.HasField("worst_channel")

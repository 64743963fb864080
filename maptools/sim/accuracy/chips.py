"""Accuracy over several programmed chips, each with its own draw of the cells' errors."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from numbers import Integral
from statistics import fmean, stdev

from maptools.core.array import has_random_errors
from maptools.core.artifact import Artifact
from maptools.core.errors import OptionError
from maptools.core.limits import MAX_SEEDS
from maptools.v1.chip_pb2 import Chip
from maptools.v1.evaluation_pb2 import ChipAccuracy, Evaluation, OutputAgreement


def further_chips(artifact: Artifact, seeds: int | None) -> Iterator[Artifact]:
    """Return the artifact with each seed after its own, to make `seeds` chips in all."""
    count = 1 if seeds is None else seeds
    if isinstance(count, bool) or not isinstance(count, Integral) or not 1 <= count <= MAX_SEEDS:
        raise OptionError(f"seeds: expected from 1 to {MAX_SEEDS:,} chips, not {seeds!r}", "seeds")

    def seeded(number: int) -> Artifact:
        copy = artifact.copy()
        copy.mapping.chip.analog.seed = _seed(artifact.mapping.chip, number)
        return copy

    return map(seeded, range(1, count))


def _seed(chip: Chip, number: int) -> int:
    return (chip.analog.seed + number) % 2**64


def over_chips(results: Sequence[Evaluation], chip: Chip) -> Evaluation:
    """Return the means of the chips' results, with each chip's own figures and their spread."""
    mean = Evaluation()
    mean.CopyFrom(results[0])
    figures = [accuracy_figures(result) for result in results]
    mean.chips.extend(
        ChipAccuracy(seed=_seed(chip, number), **own) for number, own in enumerate(figures)
    )
    for name in set(figures[0]).intersection(*figures):
        values = [own[name] for own in figures]
        if name != "snr_db":
            setattr(mean, name, fmean(values))
        if len(values) > 1:
            setattr(mean.deviation, name, stdev(values))
    for number, output in enumerate(mean.outputs):
        _average_output(output, [result.outputs[number] for result in results])
    ratios = defaultdict(list)
    for layer in (layer for result in results for layer in result.layers):
        ratios[layer.tensor].append(layer.snr_db)
    for layer in mean.layers:
        layer.snr_db = fmean(ratios[layer.tensor])
    mean.layers.sort(key=lambda layer: layer.snr_db)
    if len(results) > 1 and not has_random_errors(chip):
        message = (
            "all the chips are alike, since nothing in their cells is random; "
            "set errors under `analog`, or an array.device.model"
        )
        mean.warnings.add(code="chips_alike", message=message)
    return mean


def accuracy_figures(result: Evaluation) -> dict[str, float]:
    """Return those of ChipAccuracy that were measured."""
    figures = {} if math.isnan(result.top1) else {"top1": result.top1, "top5": result.top5}
    if result.HasField("agreement"):
        figures["agreement"] = result.agreement
    if ratios := [output.snr_db for output in result.outputs if output.HasField("snr_db")]:
        figures["snr_db"] = min(ratios)
    return figures


def _average_output(mean: OutputAgreement, outputs: Sequence[OutputAgreement]) -> None:
    if all(output.HasField("snr_db") for output in outputs):
        mean.snr_db = fmean(output.snr_db for output in outputs)
    else:
        mean.ClearField("snr_db")
    if mean.HasField("equal_share"):
        mean.equal_share = fmean(output.equal_share for output in outputs)
    if judged := [output for output in outputs if output.HasField("worst_channel")]:
        worst = min(judged, key=lambda output: output.worst_channel_snr_db)
        mean.worst_channel = worst.worst_channel
        mean.worst_channel_snr_db = worst.worst_channel_snr_db

"""The ADCs' steps suit the sums that the weights can give, and those that calibration saw."""

from collections.abc import Sequence

import numpy as np

from maptools.core.params import ModelParams
from maptools.v1.deployment_pb2 import DeployedTile, Deployment
from maptools.v1.mapping_pb2 import Mapping
from maptools.v1.quant_pb2 import AdcStepRanges
from maptools.verify.array import shape_of
from maptools.verify.problems import Problems, in_turn, problem
from maptools.verify.rows import Rows
from maptools.verify.tiles import columns_of, tile_label

_MAX_SHIFT = 30


def check_adc_steps(mapping: Mapping, rows: Sequence[Rows], params: ModelParams) -> Problems:
    """Check the steps of a sound deployment. Format 1.0 has no ranges for them."""
    tiles, ranges = mapping.deployment.tiles, mapping.adc_calibration.tiles
    if len(ranges) not in (0, len(tiles)):
        message = f"the ADC calibration has {len(ranges)} tiles, and the deployment {len(tiles)}"
        yield problem("mismatch", "adc_calibration.tiles", message)
        return
    measured, bits = mapping.adc_calibration.adc_bits, mapping.deployment.precision.adc_bits
    if ranges and measured != bits:
        message = f"the ADC steps were measured for {measured} bits, and the ADCs have {bits}"
        yield problem("wrong_adc_step", "adc_calibration.adc_bits", message)
        return
    ratio = mapping.deployment.array.on_off_ratio
    for index, tile in enumerate(tiles):
        leaks = ratio and tile.HasField("adc_step")
        field = f"deployment.tiles[{index}].adc_step_shift"
        if tile.adc_step_shift > (_MAX_SHIFT if leaks else 0):
            message = f"{tile_label(tile)} cannot have an adc_step_shift of {tile.adc_step_shift}"
            yield problem("out_of_range", field, message)
        elif tile.HasField("adc_step"):
            yield from in_turn(
                _check_measured(tile, ranges[index], index) if ranges else (),
                _check_array_reach(tile, mapping.deployment, index)
                if mapping.deployment.HasField("array")
                else _check_reach(tile, rows[index], params, index),
            )


def _check_measured(tile: DeployedTile, ranges: AdcStepRanges, index: int) -> Problems:
    def outside(step: int, least: int, most: int, field: str, label: str) -> Problems:
        message = (
            f"{label} has an ADC step of {step:,}, and the sums that calibration measured "
            f"need one from {least:,} to {most:,}"
        )
        yield problem("wrong_adc_step", f"deployment.tiles[{index}].{field}", message)

    if not ranges.least <= tile.adc_step <= ranges.most:
        yield from outside(tile.adc_step, ranges.least, ranges.most, "adc_step", tile_label(tile))
    for kind in ("slice", "column"):
        stored = getattr(tile, f"adc_{kind}_steps")
        bounds = [getattr(ranges, f"{kind}_{end}") for end in ("least", "most")]
        if not stored:
            continue
        if any(len(ends) != len(stored) for ends in bounds):
            message = f"the ADC calibration lacks a range for each {kind} of {tile_label(tile)}"
            yield problem("mismatch", f"adc_calibration.tiles[{index}]", message)
            return
        steps, least, most = map(np.asarray, (stored, *bounds))
        for at in ((steps < least) | (steps > most)).nonzero()[0][:1]:
            field, label = f"adc_{kind}_steps[{at}]", f"{kind} {at} of {tile_label(tile)}"
            yield from outside(steps[at], least[at], most[at], field, label)


def _check_array_reach(tile: DeployedTile, deployment: Deployment, index: int) -> Problems:
    """No data calls for a step above the sum of a full subarray. A cell leaks at most its top."""
    shape = shape_of(deployment)
    reach = shape.height * 2 * (shape.top_level + 1) * 2**shape.bits_a_round
    return _too_large(tile, reach << tile.adc_step_shift, "sum", index)


def _check_reach(tile: DeployedTile, rows: Rows, params: ModelParams, index: int) -> Problems:
    """No data calls for a step above the largest sum that one bit plane can give."""
    conv = tile.config.op.conv
    step, reach = max([tile.adc_step, *tile.adc_column_steps[:]]), 1
    weights = params[conv.weights][slice(*columns_of(tile))]
    if conv.groups == 1:
        weights = weights[:, rows.first : rows.end]
    # Nearly always, one weight of the first column shows that the step is not too large.
    for column in weights:
        if step <= reach or step <= int(column.max()):
            return
        positive = int(np.maximum(column, 0).sum())
        reach = max(reach, positive, positive - int(column.sum()))
    yield from _too_large(tile, reach, "sum over a bit plane", index)


def _too_large(tile: DeployedTile, reach: int, what: str, index: int) -> Problems:
    if (step := max([tile.adc_step, *tile.adc_column_steps[:]])) > reach:
        message = (
            f"{tile_label(tile)} has an ADC step of {step:,}, "
            f"and no column's {what} exceeds {reach:,}"
        )
        name = "adc_step" if step == tile.adc_step else "adc_column_steps"
        yield problem("wrong_adc_step", f"deployment.tiles[{index}].{name}", message)

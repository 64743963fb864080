"""Where a chip's constants do not describe the hardware that the mapping needs."""

from collections.abc import Iterator
from functools import cache

from maptools.analysis.costs import CostModel
from maptools.core.chip import load_chip, preset_names
from maptools.core.workload import Workload
from maptools.support.units import counted, divide_up
from maptools.v1.chip_pb2 import TileBuffers


def cost_doubts(
    work: Workload, model: CostModel, sizes: list[TileBuffers]
) -> Iterator[tuple[str, str]]:
    """Yield the code and the message of each warning."""
    costs, adc_bits = work.chip.costs, work.precision.adc_bits
    widths = [adc.bits for adc in costs.adcs]
    if not min(widths) <= adc_bits <= max(widths):
        how = "guessed from other widths" if widths[1:] else f"those of {widths[0]} bits"
        yield (
            "adc_cost_extrapolated",
            f"energy and area of {adc_bits}-bit ADCs are {how}; "
            "list that width in the chip's costs.adcs",
        )
    if model.cell_factor > 1:
        yield (
            "cells_not_simulated",
            f"precision.cell_bits charges {model.cell_factor} cells for a weight, but the chip "
            "simulates and converts one; set it to 8, and slice weights with array.cell_bits",
        )
    own = work.chip.array.input_bits or 1
    priced = _input_bits_of_presets(costs.dac_joules) if work.chip.HasField("array") else None
    if priced and own not in priced:
        yield (
            "read_cost_of_other_width",
            f"a read applies {counted(own, 'input bit')}, but is priced as a preset's read of "
            f"{min(priced)}; give your own costs.dac_joules, costs.dac_area_mm2 and "
            "timing.array_read_seconds",
        )
    needs = [divide_up(model.buffer_bits(buffers), 8) for buffers in sizes]
    if 0 < costs.tile_memory_bytes < max(needs):
        over = counted(sum(need > costs.tile_memory_bytes for need in needs), "tile")
        yield (
            "tile_memory_too_small",
            f"the rate assumes more memory in {over} than the chip's {costs.tile_memory_bytes:,} "
            f"bytes, and the area counts it; {work.tiles[needs.index(max(needs))]} needs "
            f"{max(needs):,}. Limit the chip's buffers to see the rate with less",
        )


@cache
def _input_bits_of_presets(dac_joules: float) -> set[int]:
    presets = map(load_chip, preset_names())
    return {chip.array.input_bits or 1 for chip in presets if chip.costs.dac_joules == dac_joules}

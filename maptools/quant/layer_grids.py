"""The grids along one layer's pipeline: of its sums, of its activation and of its outputs."""

from typing import NamedTuple

import numpy as np

from maptools.core.tensors import Array
from maptools.quant.declared import Declared
from maptools.quant.grids import Grid, calibrated
from maptools.quant.roles import saturation_bounds
from maptools.quant.statistics import LayerStatistics
from maptools.quant.tables import make_table, table_sums
from maptools.quant.windows import averages
from maptools.v1.chip_pb2 import Precision
from maptools.v1.graph_pb2 import DeviceOperator
from maptools.v1.operator_pb2 import ACTIVATION_MODE_CLIP
from maptools.v1.quant_pb2 import CALIBRATION_METHOD_MIN_MAX

# What an AveragePool adds up never leaves the tile, so it may be finer than an activation.
_AVERAGED_BITS = 16
_AVERAGED_HEADROOM = 4
_TABLE_ENTRY_BITS = 8


class LayerGrids(NamedTuple):
    sums: Grid
    table: Array | None
    activated: Grid
    outputs: Grid


def choose_grids(
    layer: DeviceOperator,
    copied: Grid | None,
    seen: LayerStatistics,
    declared: Declared,
    precision: Precision,
    method: int,
) -> LayerGrids:
    """`copied` is the grid of the inputs, if the layer's Conv only passes them on."""
    config = layer.config
    averaged, bounds = averages(config), saturation_bounds(config)
    outputs = declared.of_readers(("layer", layer.id))
    outputs = outputs or calibrated(seen.outputs, precision.activation_bits, method)
    table = None
    if bounds is None:
        activated = calibrated(seen.activated, _TABLE_ENTRY_BITS, method) if averaged else outputs
        if copied and copied.uniform and copied.most - copied.least < 1 << precision.table_bits:
            sums = copied
        else:
            sums = table_sums(config.act, seen.sums, activated, precision.table_bits)
        table = make_table(config.act, sums, activated)
        activated = Grid.of(activated.scales, table.min(), table.max())
    else:
        if own := declared.of_activation(layer):
            sums = own
        elif (
            copied and config.act.mode != ACTIVATION_MODE_CLIP and (copied.uniform or not averaged)
        ):
            sums = copied
        else:
            sums = _averaged_grid(seen, precision) if averaged else outputs
        activated = sums = _saturating(sums, bounds)
    if not averaged:
        return LayerGrids(sums, table, activated, activated)
    least = outputs.least if activated.least < 0 else 0
    return LayerGrids(sums, table, activated, outputs._replace(least=least))


def _averaged_grid(seen: LayerStatistics, precision: Precision) -> Grid:
    bits = min(_AVERAGED_BITS, precision.accumulator_bits)
    grid = calibrated(seen.activated, bits, CALIBRATION_METHOD_MIN_MAX)
    headroom = _AVERAGED_HEADROOM if bits == _AVERAGED_BITS else 1
    return Grid.of(grid.scales * headroom, grid.least, grid.most)


def _saturating(grid: Grid, bounds: tuple[float, float]) -> Grid:
    """Narrow the grid's range to the bounds. Those of a grid by channel are 0 or infinite."""
    least, most = grid.levels(np.array(bounds)[:, None])[:, 0]
    return grid._replace(least=int(least), most=int(most))

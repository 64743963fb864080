"""What a tile's cells hold after they were programmed, and have aged."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from maptools.core.array import ArrayLayout
from maptools.core.tensors import Array
from maptools.sim.analog.devices import conductances, technology
from maptools.sim.analog.wires import through_wires
from maptools.v1.array_pb2 import DEVICE_MODEL_IDEAL
from maptools.v1.chip_pb2 import Chip

# Each kind of error has random numbers of its own, so that turning one on leaves the others alone.
_PROGRAMMING, STUCK, READ, _DEVICE = range(4)

# Gives the tile's random numbers for the purpose with these numbers.
Generators = Callable[..., np.random.Generator]


class Programmed(NamedTuple):
    """`cells` count in levels, above the ideal lowest. `gain` makes up for their drift."""

    cells: Array
    gain: float


class CellErrors:
    """All that keeps a chip's cells from holding their levels."""

    def __init__(self, chip: Chip, age: float, is_rewritten: bool = False) -> None:
        # Stuck cells stay where they are, however much of the crossbar each phase fills.
        self._whole = (chip.crossbar.cols, chip.crossbar.rows) if is_rewritten else None
        self.analog, self._age = chip.analog, age
        self._device, self._wires = device, wires = chip.array.device, chip.array.wires
        self._has_model = device.model > DEVICE_MODEL_IDEAL or bool(device.programming_error)
        siemens = 1 / wires.on_ohms if wires.on_ohms else technology(device).siemens
        # Of a segment, in units of a cell at its highest level.
        self._resistance = wires.ohms_per_cell * siemens

    def __bool__(self) -> bool:
        analog = self.analog
        stuck = analog.stuck_at_zero or analog.stuck_at_max
        return bool(analog.programming_noise or stuck or self._has_model or self._resistance)

    def program(self, levels: Array, layout: ArrayLayout, generators: Generators) -> Programmed:
        """Program the levels [arrays, slices, columns, rows]."""
        fresh: Array = levels.astype(np.float32)
        aged = fresh
        off, full = layout.off_level, layout.top_level + layout.off_level
        if self._has_model:
            shares = conductances(
                (fresh + off) / full,
                self._device,
                self._age,
                lambda use: generators(_DEVICE, use).standard_normal(levels.shape, np.float32),
            )
            fresh, aged = (share * full - off for share in shares)
        cells = self._as_read(aged, layout, generators)
        if not (self._device.drift_compensation and self._has_model):
            return Programmed(cells, 1.0)
        # By the targets' signs, since the noise of the many zeros in a sparse tile is no signal.
        signs = np.sign(_weights(levels, layout)) if layout.is_pair else 1
        first, now = (
            float((_weights(held, layout) * signs).sum(dtype=np.float64))
            for held in (self._as_read(fresh, layout, generators), cells)
        )
        return Programmed(cells, first / now if min(first, now) > 0 else 1.0)

    def _as_read(self, cells: Array, layout: ArrayLayout, generators: Generators) -> Array:
        """Add the errors that do not depend on the technology, and the wires."""
        errors, top, off = self.analog, layout.top_level, layout.off_level
        cells = cells.copy()
        if errors.programming_noise:
            noise = generators(_PROGRAMMING).standard_normal(cells.shape, np.float32)
            cells += noise * (errors.programming_noise * top)
            if not layout.is_signed:
                np.maximum(cells, -off, out=cells)
        if errors.stuck_at_zero or errors.stuck_at_max:
            *planes, columns, rows = cells.shape
            luck = generators(STUCK).random((*planes, *(self._whole or (columns, rows))))
            luck = luck[..., :columns, :rows]
            cells[luck < errors.stuck_at_max] = top
            if layout.is_signed:
                cells[luck < errors.stuck_at_max / 2] = -top
            cells[luck >= 1 - errors.stuck_at_zero] = 0
        if self._resistance:
            cells = through_wires(cells + off, layout, self._resistance / (top + off), off) - off
        return cells


def _weights(cells: Array, layout: ArrayLayout) -> Array:
    """Return the weights, with any offset, as the rows would read them one at a time."""
    slices = cells[0] - cells[1] if layout.is_pair else cells[0] + layout.off_level
    return np.tensordot(2.0 ** (layout.cell_bits * np.arange(layout.slices)), slices, 1)

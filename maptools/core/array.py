"""What a chip's array is made of. The simulator, the timing and the costs all count from here."""

from typing import Final, NamedTuple

from maptools.core.errors import ChipError
from maptools.support.units import divide_up
from maptools.v1.array_pb2 import (
    DEVICE_MODEL_IDEAL,
    DEVICE_MODEL_PCM,
    DEVICE_MODEL_PCM_HERMES,
    SIGNAL_DOMAIN_ANALOG,
    SIGNAL_DOMAIN_DIGITAL,
    WEIGHT_SIGN_DIFFERENTIAL,
    WEIGHT_SIGN_OFFSET,
    PhysicalArray,
)
from maptools.v1.chip_pb2 import Chip, Crossbar

# What is drawn for each programmed chip, and so is no part of a mapping.
ERROR_FIELDS: Final = "device", "wires"
_WHOLE_WEIGHT = 8
_MOST_COEFFICIENTS = 16


class Parts(NamedTuple):
    """How many a tile has, or how often they work."""

    cells: int
    dacs: int
    adcs: int


class ArrayLayout:
    """A PhysicalArray at given widths. `columns` are those of the crossbar, which hold weights."""

    def __init__(
        self, array: PhysicalArray, crossbar: Crossbar, weight_bits: int, activation_bits: int
    ) -> None:
        self._crossbar, self.weight_bits = crossbar, weight_bits
        self.is_pair = array.sign == WEIGHT_SIGN_DIFFERENTIAL
        self.is_offset = array.sign == WEIGHT_SIGN_OFFSET
        self.is_signed = not (self.is_pair or self.is_offset)
        # The arrays that hold a weight, and how many of them have ADCs.
        self.arrays = 2 if self.is_pair else 1
        self.converted_arrays = self.arrays if array.subtract == SIGNAL_DOMAIN_DIGITAL else 1

        held_bits = weight_bits if self.is_offset else weight_bits - 1
        self.cell_bits = min(array.cell_bits or _WHOLE_WEIGHT, held_bits)
        self.slices = divide_up(held_bits, self.cell_bits)
        self.top_level = (1 << self.cell_bits) - 1
        # The levels that a cell conducts while it holds 0.
        self.off_level = self.top_level / (array.on_off_ratio - 1) if array.on_off_ratio else 0.0

        self.input_bits = min(array.input_bits or 1, activation_bits)
        self.reads = divide_up(activation_bits, self.input_bits)
        # Of one physical column, for one window.
        self.conversions = 1 if array.accumulate == SIGNAL_DOMAIN_ANALOG else self.reads

        physical_columns = crossbar.cols * self.slices
        self.subarray_rows = min(array.subarray.rows or crossbar.rows, crossbar.rows)
        self.subarray_columns = min(array.subarray.cols or physical_columns, physical_columns)

    def subarrays(self, rows: int, columns: int) -> tuple[int, int]:
        """Return how many lie above and beside each other to hold these weights."""
        across = divide_up(columns * self.slices, self.subarray_columns)
        return divide_up(rows, self.subarray_rows), across

    def operations(self, rows: int, columns: int) -> Parts:
        """Return the cell reads, DAC drives and conversions of one window."""
        down, across = self.subarrays(rows, columns)
        return Parts(
            cells=self.reads * rows * columns * self.slices * self.arrays,
            dacs=self.reads * rows * across,
            adcs=self.conversions * down * columns * self.slices * self.converted_arrays,
        )

    def tile_parts(self, columns_per_adc: int) -> Parts:
        down, across = self.subarrays(self._crossbar.rows, self._crossbar.cols)
        rows = down * across * self.subarray_rows
        adcs = down * across * divide_up(self.subarray_columns, columns_per_adc)
        return Parts(rows * self.subarray_columns * self.arrays, rows, adcs * self.converted_arrays)

    def turns(self, columns: int, columns_per_adc: int) -> int:
        """Return the physical columns that the busiest ADC converts, one after another."""
        adcs = divide_up(self.subarray_columns, columns_per_adc)
        return divide_up(min(columns * self.slices, self.subarray_columns), adcs)


def without_errors(array: PhysicalArray) -> PhysicalArray:
    ideal = PhysicalArray()
    ideal.CopyFrom(array)
    for name in ERROR_FIELDS:
        ideal.ClearField(name)
    return ideal


def has_random_errors(chip: Chip) -> bool:
    """Say if two chips that are programmed alike can differ."""
    device = chip.array.device
    errors = (value for field, value in chip.analog.ListFields() if field.name != "seed")
    return any(errors) or device.model > DEVICE_MODEL_IDEAL or any(device.programming_error)


def check_array(chip: Chip) -> None:
    """Refuse keys of `array` that do not go together. Each is within its own bounds."""
    if not chip.HasField("array"):
        return
    array, device, wires = chip.array, chip.array.device, chip.array.wires

    def refuse(condition: object, key: str, reason: str) -> None:
        if condition:
            raise ChipError(f"{key} {reason}", key)

    is_pair = array.sign == WEIGHT_SIGN_DIFFERENTIAL
    has_model = device.model > DEVICE_MODEL_IDEAL
    refuse(
        chip.precision.cell_bits not in (0, _WHOLE_WEIGHT, array.cell_bits),
        "precision.cell_bits",
        "only scales the costs of a chip without `array`; set it to 8, and slice weights with "
        "array.cell_bits",
    )
    refuse(0 < array.on_off_ratio < 2, "array.on_off_ratio", "must be 2 or more, or 0 for infinite")
    for key, is_set in (
        ("array.subtract", array.subtract == SIGNAL_DOMAIN_DIGITAL),
        ("array.wires.interleaved", wires.interleaved),
    ):
        refuse(is_set and not is_pair, key, 'needs a pair of cells: array.sign = "differential"')
    refuse(
        wires.interleaved and array.subtract == SIGNAL_DOMAIN_DIGITAL,
        "array.wires.interleaved",
        "joins a pair on one wire, so array.subtract cannot be digital",
    )
    for key, value in (
        ("array.on_off_ratio", array.on_off_ratio),
        ("array.device.model", has_model),
        ("array.device.programming_error", device.programming_error),
        ("array.wires.ohms_per_cell", wires.ohms_per_cell),
    ):
        refuse(
            value and not is_pair and array.sign != WEIGHT_SIGN_OFFSET,
            key,
            "needs cells with a conductance, which a signed cell lacks; set array.sign to "
            "differential or offset",
        )
    refuse(
        len(device.programming_error) > _MOST_COEFFICIENTS
        or not all(abs(coefficient) <= 1e6 for coefficient in device.programming_error),
        "array.device.programming_error",
        f"takes at most {_MOST_COEFFICIENTS} coefficients, each from -1e6 to 1e6",
    )
    drifts = device.model in (DEVICE_MODEL_PCM, DEVICE_MODEL_PCM_HERMES)
    for name, applies, lack in (
        ("programming_scale", has_model or device.programming_error, "programming error"),
        ("drift_scale", drifts, "drift"),
        ("noise_scale", drifts, "1/f noise"),
    ):
        refuse(
            getattr(device, name) not in (0, 1) and not applies,
            f"array.device.{name}",
            f"has no effect, since this array.device.model has no {lack}",
        )
    for name in ("gated", "interleaved") if wires.ohms_per_cell else ():
        refuse(
            getattr(wires, name),
            f"array.wires.{name}",
            "is a circuit whose wire resistance cannot be simulated; array.wires.ohms_per_cell "
            "describes only rows that drive their cells, with the arrays of a pair apart",
        )
    refuse(
        wires.ohms_per_cell and not (wires.on_ohms or has_model),
        "array.wires.on_ohms",
        "is missing; wire resistance needs that of a cell, or an array.device.model that has one",
    )

"""A chip's physical array, in words."""

from maptools.core.enums import enum_word
from maptools.core.timing import ChipTiming
from maptools.support.units import counted
from maptools.v1.array_pb2 import DEVICE_MODEL_IDEAL, DeviceModel
from maptools.v1.mapping_pb2 import Mapping


def describe_array(mapping: Mapping) -> list[str]:
    """Return a line on the cells and one on the reads, if the chip has an array."""
    chip = mapping.chip
    if not chip.HasField("array"):
        return []
    layout = ChipTiming(chip, mapping.quantization).array
    model = enum_word(DeviceModel.DESCRIPTOR, chip.array.device.model or DEVICE_MODEL_IDEAL)
    kind = "differential" if layout.is_pair else "offset" if layout.is_offset else "signed"
    cells = f"{counted(layout.slices, 'slice')} of {layout.cell_bits}-bit {kind} cells ({model})"
    if layout.converted_arrays > 1:
        cells += ", subtracted digitally"
    down, across = layout.subarrays(chip.crossbar.rows, chip.crossbar.cols)
    if down * across > 1:
        cells += f", in {down * across:,} subarrays of "
        cells += f"{layout.subarray_rows}x{layout.subarray_columns}"
    reads = f"{counted(layout.reads, 'read')} of {counted(layout.input_bits, 'input bit')}"
    conversions = counted(layout.conversions, f"{chip.precision.adc_bits}-bit conversion")
    return [cells, f"{reads}, and {conversions} of each column"]

"""A crossbar with ideal cells and real ADCs, as DeployedTile and PhysicalArray describe it."""

import numpy as np

from maptools.v1 import array_pb2 as arrays
from tests.runtimes.reference.mistakes import rounding, step, unsigned_widths, wrong

_convert = rounding("an ADC", "rounds ties to even")
_round_total = rounding("the total of a tile's codes", "rounds ties to even")
_step = step("an ADC's step", unsigned_widths(8))


def _levels(array, weights, bits):
    """Return what the ADCs see, [converted arrays, slices, rows, columns], and a cell's bits."""
    is_offset = array.sign == arrays.WEIGHT_SIGN_OFFSET
    held = bits if is_offset else bits - 1
    cell_bits = min(array.cell_bits or 8, held)
    number = weights + 2 ** (bits - 1) if is_offset else abs(weights)
    slices = np.array([number >> at for at in range(0, held, cell_bits)])
    slices[:-1] %= 2**cell_bits
    if wrong("the last slice saturates at a cell's top level"):
        slices[-1] = np.minimum(slices[-1], 2**cell_bits - 1)
    if wrong("the last slice is masked like the others"):
        slices[-1] %= 2**cell_bits
    if is_offset and wrong("a weight of 0 is left unwritten in an offset array"):
        slices *= weights != 0
    if is_offset:
        return slices[None], cell_bits
    if array.subtract == arrays.SIGNAL_DOMAIN_DIGITAL and not wrong("pairs share one ADC"):
        return np.stack([slices * (weights > 0), slices * (weights < 0)]), cell_bits
    if wrong("weights are sliced in two's complement"):
        slices = np.array([weights >> at for at in range(0, held, cell_bits)])
        slices[:-1] %= 2**cell_bits
        return slices[None], cell_bits
    return (slices * np.sign(weights))[None], cell_bits


def _reads(array, rows, bits, is_unsigned):
    """Return the drives of each conversion, their places, and whether a drive can be negative."""
    width = min(array.input_bits or 1, bits)
    if array.accumulate == arrays.SIGNAL_DOMAIN_ANALOG and not wrong("each read is converted"):
        width = bits
    if wrong("inputs of several bits are read as bit planes"):
        width = 1
    shifts = np.arange(0, bits, width)
    if wrong("a last read of fewer bits is left out"):
        shifts = shifts[: bits // width]
    places = 2**shifts
    if width == 1 and not wrong("bit planes are those of the magnitude"):
        is_last = bits == 8 or not wrong("only plane 7 can be the sign plane")
        if is_last and not (is_unsigned or wrong("the sign plane adds")):
            places[-1] *= -1
        if is_unsigned and wrong("the top plane of unsigned inputs subtracts"):
            places[-1] *= -1
        digits = np.array([rows >> at & 1 for at in shifts])
        if places[-1] < 0 and wrong("the sign plane drives its rows negative"):
            places[-1], digits[-1] = -places[-1], -digits[-1]
        return digits, places, False
    if wrong("digits are those of two's complement"):
        digits = np.array([rows >> at for at in shifts])
        digits[:-1] %= 2**width
    else:
        if wrong("the magnitude of -128 has 7 bits"):
            rows = np.maximum(rows, -127)
        digits = np.array([(abs(rows) >> at) % 2**width * np.sign(rows) for at in shifts])
    return digits, places, not is_unsigned


def _steps(tile, slices, columns):
    """Return [slices, columns], in levels."""
    steps = np.full((slices, columns), tile.adc_step)
    if tile.adc_slice_steps and not wrong("adc_slice_steps are ignored"):
        steps[:] = np.array(tile.adc_slice_steps)[:, None]
        if wrong("adc_slice_steps start at the top slice"):
            steps = steps[::-1]
    if tile.adc_column_steps and not wrong("adc_column_steps are ignored"):
        steps = np.reshape(tile.adc_column_steps, (slices, columns))
        if wrong("adc_column_steps are in physical order"):
            steps = steps.reshape(columns, slices).T
        if wrong("all slices use the column steps of slice 0"):
            steps = steps[[0] * slices]
        if wrong("all pixels of a pack use the first one's steps"):
            steps = steps[:, np.arange(columns) % tile.config.xbar_num_ochan]
    steps = np.maximum(_step(steps), 1)
    if wrong("adc_step_shift drops the fraction of a step"):
        return np.maximum(steps >> tile.adc_step_shift, 1)
    shift = 0 if wrong("adc_step_shift is ignored") else tile.adc_step_shift
    if not tile.adc_column_steps and wrong("adc_step_shift holds only for column steps"):
        shift = 0
    return steps / 2**shift


def _code_range(array, bits, is_unipolar, has_negative_drives):
    half = 2 ** (bits - 1)
    if wrong("ADCs do not saturate"):
        return -(2**40), 2**40
    if array.sign in (arrays.WEIGHT_SIGN_UNSPECIFIED, arrays.WEIGHT_SIGN_SIGNED):
        return -half + wrong("the codes of signed cells are symmetric"), half - 1
    if has_negative_drives and not wrong("codes are unsigned despite negative drives"):
        is_unipolar = False
    if is_unipolar and not wrong("codes are never unsigned"):
        return 0, 2 * half - 1
    return -half + (not wrong("symmetric codes reach one lower")), half - 1


def converted_sums(deployment, tile, rows, weights):
    """Return the sums, and the codes in the order of an export's `codes.hex`."""
    array, precision, is_unsigned = (
        deployment.array,
        deployment.precision,
        tile.cast_inputs[0].is_unsigned,
    )
    shape, rows = rows.shape[:-1], rows.reshape(-1, len(weights))
    levels, cell_bits = _levels(array, weights, precision.weight_bits)
    digits, places, is_bipolar = _reads(array, rows, precision.activation_bits, is_unsigned)
    is_offset = array.sign == arrays.WEIGHT_SIGN_OFFSET
    is_unipolar = is_offset or len(levels) == 2
    leak = 0
    if array.on_off_ratio and not wrong("cells do not leak"):
        ratio = array.on_off_ratio - (not wrong("the leak is the top level over the ratio"))
        leak = (2**cell_bits - 1) / ratio
    if is_unipolar or wrong("the leak of a pair does not cancel"):
        levels = levels + leak * (levels > 0 if wrong("cells at level 0 do not leak") else 1)

    height = array.subarray.rows or len(weights)
    if wrong("subarrays are as high as they are wide"):
        height = array.subarray.cols or len(weights)
    if wrong("subarrays above each other share one conversion"):
        height = len(weights)
    if wrong("rows are spread evenly over the subarrays"):
        height = -(-len(weights) // -(-len(weights) // height))
    # [reads, conversions, subarrays, converted arrays, slices, columns]
    sums = np.stack(
        [
            np.einsum(
                "crk,askn->rcasn", digits[..., at : at + height], levels[:, :, at:][:, :, :height]
            )
            for at in range(0, len(weights), height)
        ],
        axis=2,
    )
    steps = _steps(tile, *sums.shape[-2:])
    least, most = _code_range(array, precision.adc_bits, is_unipolar, is_bipolar)
    codes = _convert(sums, steps)
    if wrong("codes wrap"):
        codes = (codes - least) % 2**precision.adc_bits + least
    codes = codes.clip(least, most)
    if wrong("a code has 8 bits"):
        codes = codes.clip(-128, 255)

    slice_places = 2 ** (cell_bits * np.arange(sums.shape[-2]))
    worth = np.multiply.outer([1, -1][: len(levels)], slice_places[:, None] * steps)
    if wrong("each code times its step is rounded"):
        terms = np.rint(codes * steps) / steps * worth
    else:
        terms = codes * worth
    total = np.einsum("rcgasn,c->rn", terms, places)
    if is_offset:
        offset = 2 ** (precision.weight_bits - 1)
        if wrong("the offset is 128 at every width"):
            offset = 128
        if not wrong("the leak of an offset array is not subtracted"):
            offset += leak * slice_places.sum()
        if wrong("the total is rounded before the offset"):
            total = np.rint(total)
        total = total - offset * rows.sum(axis=1, keepdims=True)
    physical = codes.swapaxes(-1, -2).reshape(-1, codes.shape[-1] * codes.shape[-2])
    return _round_total(total, 1).reshape(*shape, -1), physical

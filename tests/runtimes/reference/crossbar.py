"""What stands on a crossbar's rows for each read, and what its cells hold."""

import numpy as np

from tests.runtimes.reference.mistakes import (
    IN_FLOAT32,
    SWAPPED,
    saturate,
    signed_widths,
    step,
    unsigned_widths,
    wrap,
    wrong,
)
from tests.runtimes.reference.rectangles import pair

_strides = step("Conv's stride", SWAPPED | {"keeps 2 bits": lambda two: np.array(two) % 4})
_dilation = step("Conv's dilation", SWAPPED | {"is ignored": lambda two: (1, 1)})
_spread = step("the input dilation", SWAPPED | {"is ignored": lambda two: (1, 1)})
_pads = step("Conv's padding", SWAPPED | {"keeps 2 bits": lambda two: np.array(two) % 4})
_position = step("a window position", unsigned_widths(4, 6, 8))
_offset = step("a channel of a stream", unsigned_widths(6, 8))
_coordinate = step("a pixel's coordinate", unsigned_widths(6, 8))
_weight = step(
    "a weight",
    {
        "is read as unsigned": lambda weights: weights % 256,
        "of -128 becomes -127": lambda weights: np.maximum(weights, -127),
    },
)
_input = step("an input", {"of -128 becomes -127": lambda values: np.maximum(values, -127)})
partial_sum = step("a tile's partial sum", signed_widths(16, 18, 20, 22, 24, 26) | IN_FLOAT32)


def _rows(config):
    """Return for each row its position, its layer's channel, its stream and its place in that."""
    runs = config.xbar_icfg.runs
    table = np.array([(r.position, r.channels.first, r.stream, r.offset) for r in runs])
    lengths = [run.channels.end - run.channels.first for run in runs]
    position, channel, stream, offset = np.repeat(table, lengths, axis=0).T
    within = np.concatenate([np.arange(length) for length in lengths])
    if wrong("a run ignores its offset"):
        offset = 0
    if wrong("a run takes its first channel for its offset"):
        offset = channel
    if wrong("a run reads the first stream"):
        stream = stream * 0
    return _position(position), channel + within, stream, _offset(offset + within)


def _window(config, position, for_inputs=False):
    """Return how far down and across each of these positions reads.

    A wrong order that the cells share with the inputs would do no harm.
    """
    conv, offsets = config.op.conv, []
    axes = pair(config.pack), pair(conv.kernel_size), pair(conv.strides), pair(conv.dilation)
    for pack, kernel, stride, dilation in zip(*axes, strict=True):
        reach = np.add.outer(np.arange(pack) * stride, np.arange(kernel) * dilation).ravel()
        if pack > 1 and wrong("a packed window has no gaps"):
            reach = np.arange(reach.max() + 1)
        keeps_order = for_inputs and pack > 1 and wrong("a packed window's offsets are not sorted")
        offsets.append(np.array(list(dict.fromkeys(reach))) if keeps_order else np.unique(reach))
    down, across = np.divmod(position, len(offsets[1]))
    if for_inputs and wrong("positions count down the window first"):
        across, down = np.divmod(position, len(offsets[0]))
    return offsets[0].take(down, mode="wrap"), offsets[1].take(across, mode="wrap")


def cells(config, params):
    """Return [rows, columns]."""
    conv, (position, channel, _, offset) = config.op.conv, _rows(config)
    weights = _weight(params[conv.weights].astype(np.int64))
    if conv.identity and wrong("an identity Conv has weights of 1"):
        weights = np.ones_like(weights)
    if max(pair(conv.input_dilation)) > 1 and wrong("a transposed kernel is flipped again"):
        weights = weights[..., ::-1, ::-1]
    outputs = np.arange(config.xbar_ocfg.first, config.xbar_ocfg.end)
    local = outputs - outputs[0]
    if wrong("weights are indexed by the stream's channel"):
        channel = offset % conv.input_channels
    fan, group_size = weights.shape[1], conv.output_channels // conv.groups
    group = (local if wrong("a column's group ignores xbar_ocfg.first") else outputs) // group_size
    if wrong("output channels take turns among the groups"):
        group = outputs % conv.groups
    in_group = (channel // fan)[:, None] == group
    if wrong("cells outside a group hold weights"):
        in_group = True
    own = local if wrong("weights ignore xbar_ocfg.first") else outputs
    (down, across), blocks = _window(config, position), []
    for py, px in np.ndindex(pair(config.pack)):
        ky, off_y = np.divmod(down - py * conv.strides.height, conv.dilation.height)
        kx, off_x = np.divmod(across - px * conv.strides.width, conv.dilation.width)
        held = (ky >= 0) & (ky < weights.shape[2]) & (kx >= 0) & (kx < weights.shape[3])
        if not wrong("a pack's cells between dilated positions hold weights"):
            held &= (off_y == 0) & (off_x == 0)
        block = weights[own, (channel % fan)[:, None], (ky * held)[:, None], (kx * held)[:, None]]
        blocks.append(block * held[:, None] * in_group)
    matrix = np.hstack(blocks)
    for rows, is_cut in [
        (256, wrong("a crossbar has 256 rows")),
        (1024, wrong("a crossbar has 1024 rows")),
        (2048, wrong("a crossbar has 2048 rows")),
    ]:
        matrix[rows:] *= not is_cut
    for columns, is_cut in [
        (32, wrong("a crossbar has 32 columns")),
        (256, wrong("a crossbar has 256 columns")),
    ]:
        matrix[:, columns:] *= not is_cut
    return matrix


def drives(config, pictures, summed):
    """Return [images, reads down, reads across, rows] for the whole picture of each stream."""
    conv, (position, _, stream, offset) = config.op.conv, _rows(config)
    starts = np.cumsum([0, *(picture.shape[-1] for picture in pictures)])
    joined = _input(np.concatenate(pictures, axis=-1))
    pads = _pads((conv.pads.top, conv.pads.left))
    if wrong("Conv pads its start as it should its end"):
        pads = conv.pads.bottom, conv.pads.right
    if wrong("Conv's padding lies before the input dilation"):
        pads = np.multiply(pads, pair(conv.input_dilation))
    places, inside = [], []
    for axis, reach in enumerate(_window(config, position, for_inputs=True)):
        pack, size = pair(config.pack)[axis], pair(conv.input_size)[axis]
        firsts = np.array(summed[axis][::pack])
        if wrong("packs are laid from the picture's corner"):
            firsts -= firsts[0] % pack
        if wrong("a region's windows start at the picture's corner"):
            firsts -= firsts[0]
        reach = reach // pair(conv.dilation)[axis] * _dilation(pair(conv.dilation))[axis] + (
            reach % pair(conv.dilation)[axis]
        )
        padded = firsts[:, None] * _strides(pair(conv.strides))[axis] + reach - pads[axis]
        place, between = np.divmod(padded, _spread(pair(conv.input_dilation))[axis])
        is_pixel = (place >= 0) & (place < size)
        if wrong("padding repeats the edge"):
            is_pixel = np.ones_like(is_pixel)
        if not wrong("input dilation repeats pixels"):
            is_pixel &= between == 0
        places.append(_coordinate(place.clip(0, size - 1)))
        inside.append(is_pixel)
    channel = (starts[stream] + offset) % starts[-1]
    values = joined[:, places[0][:, None], places[1][None], channel]
    fill = np.zeros_like(values)
    if wrong("padding holds the last image's pixels"):
        fill[1:] = values[:-1]
    return np.where(inside[0][:, None] & inside[1][None], values, fill)


def exact_sums(rows, matrix):
    if wrong("products are added in pairs that saturate at 16 bits"):
        products = rows[..., None] * matrix
        pairs = np.add.reduceat(products, np.arange(0, len(matrix), 2), axis=-2)
        return saturate(pairs, 16).sum(axis=-2)
    if wrong("a product has 15 bits"):
        return wrap(rows[..., None] * matrix, 15).sum(axis=-2)
    return rows @ matrix


def unpacked(config, sums, summed):
    """Put the pixels of whole packs back in raster order, and drop those that overhang."""
    (high, wide), (images, down, across, _) = pair(config.pack), sums.shape
    packs = sums.reshape(images, down, across, high, wide, -1)
    if wrong("a pack's pixels count down first"):
        packs = sums.reshape(images, down, across, wide, high, -1).swapaxes(3, 4)
    if wrong("a channel's pixels of a pack stand side by side"):
        packs = np.moveaxis(sums.reshape(images, down, across, -1, high, wide), 3, -1)
    picture = packs.swapaxes(2, 3).reshape(images, down * high, across * wide, -1)
    height, width = map(len, summed)
    if wrong("packs leave in the order of their reads"):
        picture = packs.reshape(picture.shape)
    if wrong("a pack that overhangs is not read"):
        picture = picture.copy()
        picture[:, height // high * high :] = picture[:, :, width // wide * wide :] = 0
    return picture[:, :height, :width]

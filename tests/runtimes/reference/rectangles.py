"""The rectangles of TileConfig. Each is a range of rows and a range of columns."""

from tests.runtimes.reference.mistakes import wrong


def pair(extent):
    return extent.height or 1, extent.width or 1


def whole(extent):
    return range(extent.height), range(extent.width)


def ranges(rectangle):
    top, left = rectangle.top, rectangle.left
    return range(top, top + rectangle.height), range(left, left + rectangle.width)


def crop(images, pixels, origin=(0, 0)):
    rows, columns = (slice(a.start - at, a.stop - at) for a, at in zip(pixels, origin, strict=True))
    return images[:, rows, columns]


def region(config):
    if config.HasField("region"):
        return ranges(config.region)
    op = config.op
    return whole(op.pool.output_size if op.HasField("pool") else op.conv.output_size)


def sent(config):
    scales = pair(config.op.resize_scales)
    shifts = (1, 1) if wrong("Rsz does not scale a region's corner") else scales
    return tuple(
        range(own.start * shift, own.start * shift + len(own) * scale)
        for own, scale, shift in zip(region(config), scales, shifts, strict=True)
    )


def summed(config):
    if not config.op.HasField("pool"):
        return region(config)
    return _reads(config.op.pool, region(config), (1, 1), (1, 1))


def read(conv, pixels):
    dilation = (1, 1) if wrong("a read rectangle ignores dilation") else pair(conv.dilation)
    return _reads(conv, pixels, dilation, pair(conv.input_dilation))


def _reads(op, pixels, dilations, spreads):
    found = []
    for axis, outputs in enumerate(pixels):
        size, stride = pair(op.input_size)[axis], pair(op.strides)[axis]
        pad, spread = (op.pads.top, op.pads.left)[axis], spreads[axis]
        is_all = len(outputs) == pair(op.output_size)[axis]
        if is_all and not wrong("a whole axis reads only what its windows touch"):
            found.append(range(size))
            continue
        start = outputs[0] * stride - pad
        first = -(-start // spread)
        if wrong("a read rectangle rounds its start down"):
            first = start // spread
        end = outputs[-1] * stride - pad + (pair(op.kernel_size)[axis] - 1) * dilations[axis]
        last = -(-end // spread) if wrong("a read rectangle rounds its end up") else end // spread
        first, last = max(first, 0), min(last, size - 1)
        if not wrong("a region that reads only padding gets no pixel"):
            first = min(first, size - 1)
            last = max(last, first)
        found.append(range(first, last + 1))
    return tuple(found)

"""Tiny models, and a chip with round numbers: a window takes 8 us, and a link moves a byte a us."""

from itertools import pairwise

import maptools
from maptools.analysis import analyze
from tests.onnx_models import Model

US = 1e-6
TIMING = {"array_read_seconds": US, "link_bits": 8, "link_hertz": 1e6}
QUICK = {"place": "reverse-s", "route": "xy", "stop_after": "deploy"}


def deployed(folder, model, *outputs, timing=(), **chip):
    """Return the mapping on one row of tiles."""
    chip = {"mesh": "4x1", "crossbar": "64x8", "timing": TIMING | dict(timing)} | chip
    return maptools.compile(model.save(folder / "model.onnx", *outputs), chip=chip, **QUICK).mapping


def analyzed(mapping):
    """Return a copy of the mapping with the results of analysis in it."""
    result, copy = analyze(mapping), type(mapping)()
    copy.CopyFrom(mapping)
    copy.deployment.CopyFrom(result.deployment)
    copy.analysis.CopyFrom(result.analysis)
    copy.warnings.extend(result.warnings)
    return copy


def chain(*channels, size=(2, 3), kernel=(1, 1), images=1):
    model = Model()
    x = model.input([images, channels[0], *size])
    for inputs, outputs in pairwise(channels):
        x = model.conv(x, inputs, outputs, kernel)
    return model, x


def residual(kernel=(3, 3), size=(6, 5)):
    """A 1x1 Conv, then a block of two Convs that adds its input. All have 4 channels."""
    model, x = chain(4, 4, size=size)
    inner = model.op("Relu", model.conv(x, 4, 4, kernel))
    return model, model.op("Add", model.conv(inner, 4, 4, kernel), x)

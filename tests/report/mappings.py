"""Mappings whose figures are plain to see."""

from pathlib import Path
from tempfile import TemporaryDirectory

import maptools
from tests.onnx_models import Model

# A pixel takes a link or a port for one cycle, and a crossbar for 800 ns.
SLOW_LINKS = {"timing": {"link_hertz": 1e5}}


def compiled(model, output, route="xy", **options):
    with TemporaryDirectory() as folder:
        path = model.save(Path(folder) / "m.onnx", output)
        return maptools.compile(path, place="reverse-s", route=route, **options)


def chain(layers, images=1, **options):
    """Compile equal Convs in a row. Each has one tile, and sends 256 values an image."""
    model = Model()
    x = model.input((images, 4, 8, 8))
    for _ in range(layers):
        x = model.op("Relu", model.conv(x, 4, 4, kernel=(1, 1)))
    return compiled(model, x, xbar="8x8", **options)


def detour():
    """Two layers on a 3x2 mesh, whose one cast must go round a dead link and a dead tile.

    The tiles are at (0, 0) and (2, 0), and the cast passes (0, 1), (1, 1) and (2, 1).
    """
    chip = {
        "mesh": "3x2",
        "dead_tiles": [[1, 0], [1, 1]],
        "dead_links": [[[0, 0], [1, 0]], [[1, 0], [1, 1]]],
    }
    return chain(2, chip=chip, route="negotiated")


def cut_cluster(name="conv", **options):
    """One cluster of three tiles, on chips of two. A Pool halves its 8x8 pixels."""
    model = Model()
    x = model.op("Conv", model.input((1, 24, 8, 8)), model.random(4, 24, 1, 1), name=name)
    x = model.op("MaxPool", x, kernel_shape=[2, 2], strides=[2, 2])
    return compiled(model, x, xbar="8x8", mesh="2x1", **options)


def many_tiles(**options):
    """Over 500 links, a CTG that is far wider than a screen, and long reasons for host work."""
    model = Model()
    x = model.input((1, 8, 2, 2))
    for inputs, outputs in ((8, 32), (32, 32), (32, 8), *[(8, 8)] * 12):
        x = model.op("Relu", model.conv(x, inputs, outputs, kernel=(1, 1)))
    x = model.op("LpPool", x, kernel_shape=[1, 1], name="/a/rather/long/name/of/an/operator" * 2)
    x = model.op("Mul", x, model.op("Softmax", x))
    return compiled(model, x, xbar="2x4", **options)

from contextlib import ExitStack

import numpy as np
import pytest

import maptools
from maptools.v1.replication_pb2 import Replication
from tests.onnx_models import Model
from tests.replicated import compile_with_plan
from tests.report.mappings import chain, cut_cluster, detour, many_tiles
from tests.report.pages import OFFLINE, chromium, opened


@pytest.fixture(scope="session")
def hostile():
    """A name that would be markup, a formula or an escape if it were not kept as text."""
    return '=</script><script>alert(1)</script>"\\N&lt;'


@pytest.fixture(scope="session")
def artifact(tmp_path_factory, hostile):
    """A mapping with every kind of connection, faults, host work and hostile names."""
    model = Model()
    first = model.op(
        "Conv", model.input((1, 3, 8, 8), "<b>in</b>"), model.random(6, 3, 1, 1), name=hostile
    )
    added = model.op("Add", model.conv(model.op("Relu", first), 6, 6), first)
    path = tmp_path_factory.mktemp("report") / "m.onnx"
    model.save(path, model.op("Softmax", added, name="<img src=x>\x01"))
    chip = {
        "name": hostile,
        "mesh": "5x4",
        "dead_tiles": [[4, 3]],
        "dead_links": [[[4, 0], [4, 1]]],
    }
    return maptools.compile(path, chip=chip, xbar="32x4")


@pytest.fixture(scope="session")
def replicated(tmp_path_factory, hostile):
    """Two 3x3 Convs on 8x8 pixels: four uneven packed copies feed two strips."""
    model = Model()
    x, weights = model.input((1, 2, 8, 8)), model.random(4, 2, 3, 3)
    first = model.op("Conv", x, weights, name=hostile, pads=[1] * 4)
    second = model.op("Conv", first, model.random(4, 4, 3, 3), name=f"2{hostile}", pads=[1] * 4)
    path = model.save(tmp_path_factory.mktemp("replicated") / "m.onnx", second)
    cuts = [
        {"pack": {"height": 1, "width": 2}, "row_cuts": [3], "column_cuts": [5]},
        {"layer": 1, "pack": {"height": 1, "width": 1}, "column_cuts": [4]},
    ]
    plan = Replication(clusters=[{"channels": {"end": 4}, **cut} for cut in cuts])
    return compile_with_plan(path, plan, xbar="32x8", effort="low")


@pytest.fixture(scope="session")
def quantized(hostile):
    """Three layers, of which the second loses its signal to its bias."""
    model = Model()
    first = model.op("Relu", model.conv(model.input((1, 3, 8, 8)), 3, 4))
    second = model.op(
        "Conv", first, model.random(4, 4, 1, 1), np.full(4, 1e4, np.float32), name=hostile
    )
    model.conv(second, 4, 2, kernel=(1, 1))
    model.nodes[-1].output[0] = output = f"out{hostile}"
    samples = model.random(4, 3, 8, 8)
    return maptools.compile(
        model.build(output), quantize=8, calibration=samples, place="reverse-s", route="xy"
    )


@pytest.fixture(scope="session")
def faulty():
    return detour()


@pytest.fixture(scope="session")
def phased():
    """Four layers in two phases of two tiles, with a batch of 4."""
    return chain(4, mesh="2x1", reprogram=True, batch=4)


@pytest.fixture(scope="session")
def two_chips():
    """Four layers on two chips, which each have a dead tile and a dead link."""
    chip = {"mesh": "3x1", "dead_tiles": [[2, 0]], "dead_links": [[[1, 0], [2, 0]]]}
    return chain(4, chip=chip, chips=2)


@pytest.fixture(scope="session")
def pieces(hostile):
    return cut_cluster(hostile, chips=2)


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium(), args=OFFLINE)


@pytest.fixture(scope="session")
def report(artifact, tmp_path_factory, hostile):
    path = tmp_path_factory.mktemp("page") / "report.html"
    maptools.report(artifact, path, title=hostile)
    return path.as_uri()


@pytest.fixture
def page(browser, report):
    with opened(browser, report) as page:
        yield page


@pytest.fixture(scope="session")
def address_of(tmp_path_factory):
    """Write an artifact's report, once."""
    written = {}

    def address_of(artifact):
        if id(artifact) not in written:
            maptools.report(artifact, path := tmp_path_factory.mktemp("page") / "report.html")
            written[id(artifact)] = artifact, path.as_uri()
        return written[id(artifact)][1]

    return address_of


@pytest.fixture
def show(browser, address_of):
    """Open an artifact's report in a window of some width."""
    with ExitStack() as stack:
        yield lambda artifact, width=1280: stack.enter_context(
            opened(browser, address_of(artifact), width)
        )


@pytest.fixture(scope="session")
def large():
    return many_tiles()

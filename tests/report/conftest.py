import pytest

import maptools
from tests.onnx_models import Model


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

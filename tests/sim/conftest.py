import pytest

from tests.onnx_models import reference
from tests.sim.subjects import compiled, every_step


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    return every_step(tmp_path_factory.mktemp("sim") / "model.onnx")


@pytest.fixture(scope="session")
def inputs(model):
    return reference(model, batch=3)[0]


@pytest.fixture(scope="session")
def exact(model):
    return compiled(model, xbar="16x4")


@pytest.fixture(scope="session")
def quantized(model):
    return compiled(model, 8, xbar="16x4")

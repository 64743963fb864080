import grpc
import pytest

import maptools
from maptools.client import Client
from maptools.v1.service_pb2_grpc import MaptoolsServiceStub
from tests.server.helpers import MODEL, QUICK
from tests.server_process import running_server


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """Shared by the tests that do a server no harm."""
    with running_server(tmp_path_factory.mktemp("server"), "--workers", 2) as server:
        yield server
        assert "Traceback" not in server.log()


@pytest.fixture
def client(server):
    with Client(server.address) as client:
        yield client


@pytest.fixture
def stub(server):
    with grpc.insecure_channel(server.address) as channel:
        yield MaptoolsServiceStub(channel)


@pytest.fixture(scope="session")
def digits():
    return maptools.compile(MODEL, **QUICK)

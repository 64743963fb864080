"""A data folder that release 1.0 wrote still serves."""

import shutil

from maptools import run
from maptools.client import Client
from maptools.v1.job_pb2 import JOB_STATE_SUCCEEDED
from tests.onnx_models import assert_close, reference
from tests.server.store_server_data import FOLDER, MODEL
from tests.server_process import running_server


def test_a_server_opens_the_folder_of_version_1(tmp_path):
    data = shutil.copytree(FOLDER, tmp_path / "data")
    inputs, expected = reference(MODEL)
    with (
        running_server(data, "--blob-grace-seconds", 0) as server,
        Client(server.address) as client,
    ):
        assert client.collect_blobs().removed_blobs == 0
        unfinished, finished = client.list_jobs()
        assert (finished.title, finished.state) == ("compile finished.onnx", JOB_STATE_SUCCEEDED)
        assert not client.find_problems(finished.compile.artifact)
        artifact = client.download_artifact(finished.compile.artifact)
        assert artifact.summary == finished.compile.summary
        assert_close(run(artifact, inputs), expected)
        resumed = client.download_artifact(client.wait(unfinished.id).compile.artifact)
        assert resumed.mapping.provenance.options.seed == 7

"""What outlasts SIGKILL, SIGTERM and an upgrade."""

import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from maptools.client import Client, ServiceError
from maptools.v1 import service_pb2 as pb
from maptools.v1.job_pb2 import Job, JobState
from maptools.v1.service_pb2_grpc import MaptoolsServiceStub
from tests.server.helpers import (
    MODEL,
    blob_of,
    eventually,
    is_gone,
    quick_spec,
    refused,
    stalled_job,
    workers_of,
)
from tests.server_process import running_server

ONE_WORKER = ("--workers", 1)


def test_sigkill_during_an_upload_and_a_job(tmp_path, digits):
    half, gate = bytes(2**20), threading.Event()
    blob = blob_of(half * 2)

    def first_half():
        yield pb.UploadBlobRequest(blob=blob, data=half)
        gate.wait()

    with running_server(tmp_path, *ONE_WORKER) as server, Client(server.address) as client:
        model = client.upload_model(MODEL)
        finished = client.wait(client.create_job(quick_spec(model)).id)
        running, worker = stalled_job(server, client, quick_spec(model, seed=1))
        queued = client.create_job(quick_spec(model, seed=2))
        with grpc.insecure_channel(server.address) as channel:
            stub = MaptoolsServiceStub(channel)
            upload = stub.UploadBlob.future(first_half())
            try:
                eventually(lambda: [f for f in tmp_path.rglob(blob.sha256) if f.stat().st_size])
                with refused("NOT_FOUND", "BLOB_NOT_FOUND"):
                    stub.GetBlob(pb.GetBlobRequest(sha256=blob.sha256))
                server.kill()
                assert upload.exception().code() == grpc.StatusCode.UNAVAILABLE
            finally:
                gate.set()
        eventually(lambda: is_gone(worker))

        # The client goes on waiting, through the restart.
        with ThreadPoolExecutor() as threads:
            waiting = threads.submit(client.wait, running.id)
            with running_server(tmp_path, *ONE_WORKER, "--listen", server.address):
                again = waiting.result()
                assert again.attempts == 2
                assert not client.find_problems(again.compile.artifact)
                assert client.wait(queued.id).attempts == 1
                assert client.get_job(finished.id) == finished
                assert client.download_artifact(finished.compile.artifact) == digits
    assert not list(tmp_path.rglob(blob.sha256))
    for file in (tmp_path / "blobs").iterdir():
        assert blob_of(file.read_bytes()).sha256 == file.name


def test_a_job_under_which_servers_keep_dying_is_given_up(tmp_path):
    job = None
    for attempt in (1, 2, 3):
        with running_server(tmp_path, *ONE_WORKER) as server, Client(server.address) as client:
            job = job or client.create_job(quick_spec(client.upload_model(MODEL)))
            [worker] = eventually(lambda: workers_of(server))
            assert client.get_job(job.id).attempts == attempt
            server.kill()
            eventually(lambda worker=worker: is_gone(worker))
    with running_server(tmp_path) as server, Client(server.address) as client:
        with pytest.raises(ServiceError, match="died 3 times") as caught:
            client.wait(job.id)
        assert caught.value.reason == "INTERRUPTED"
        assert not workers_of(server)


def test_sigterm_drains(tmp_path, digits):
    with (
        running_server(tmp_path, *ONE_WORKER, "--drain-seconds", 300) as server,
        Client(server.address, retry_seconds=0) as client,
        grpc.insecure_channel(server.address) as channel,
    ):
        model = client.upload_model(MODEL)
        running, worker = stalled_job(server, client, quick_spec(model))
        queued = client.create_job(quick_spec(model, seed=1))
        health = health_pb2_grpc.HealthStub(channel).Watch(health_pb2.HealthCheckRequest())
        assert next(health).status == health_pb2.HealthCheckResponse.SERVING
        # As a service manager does, signal every process.
        server.process.terminate()
        worker.terminate()
        assert next(health).status == health_pb2.HealthCheckResponse.NOT_SERVING
        for call in (
            lambda: client.create_job(quick_spec(model, seed=2)),
            lambda: client.wait(queued.id),
        ):
            with pytest.raises(ServiceError) as caught:
                call()
            assert caught.value.reason == "SHUTTING_DOWN"
        worker.resume()
        assert client.download_artifact(client.wait(running.id).compile.artifact) == digits
        assert server.process.wait() == 0
        assert "Traceback" not in server.log()

    # This one has no time to drain, and leaves its running job to the next.
    with running_server(tmp_path, *ONE_WORKER) as server, Client(server.address) as client:
        assert client.wait(queued.id).attempts == 1
        left, worker = stalled_job(server, client, quick_spec(model, seed=3))
    assert server.process.returncode == 0
    assert is_gone(worker)

    as_if_run_by(tmp_path, running.id, "0.9.0")
    with running_server(tmp_path, *ONE_WORKER) as server, Client(server.address) as client:
        assert client.wait(left.id).attempts == 1
        assert client.create_job(quick_spec(model, seed=1)).id == queued.id
        assert client.get_job(running.id).state == JobState.JOB_STATE_SUCCEEDED
        assert client.create_job(quick_spec(model)).id != running.id


def as_if_run_by(data, job_id, version):
    with closing(sqlite3.connect(data / "jobs.sqlite")) as database, database:
        [(stored,)] = database.execute("SELECT job FROM jobs WHERE id = ?", (job_id,))
        job = Job.FromString(stored)
        job.tool_version = version
        database.execute("UPDATE jobs SET job = ? WHERE id = ?", (job.SerializeToString(), job_id))

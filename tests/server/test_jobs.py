"""The life of jobs, and the limits, on a server with one worker and little room."""

import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest

import maptools
from maptools.client import Client, ServiceError
from maptools.core.errors import FitError, LimitError, MaptoolsError
from maptools.v1 import service_pb2 as pb
from maptools.v1.job_pb2 import JobSpec, JobState
from tests.server.helpers import (
    MODEL,
    QUICK,
    blob_of,
    eventually,
    is_gone,
    quick_spec,
    refused,
    stalled_job,
    upload,
    workers_of,
)
from tests.server_process import running_server


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    limits = "--workers 1 --max-queued-jobs 2 --max-upload 2M --max-tiles 50 --worker-memory 500M"
    with running_server(tmp_path_factory.mktemp("small"), *limits.split()) as server:
        yield server
        assert "Traceback" not in server.log()


@pytest.fixture
def spec(client, request):
    """Gives specs that no other test uses."""
    model = client.upload_model(MODEL)
    model.name = request.node.name
    return lambda **keywords: quick_spec(model, **keywords)


def reason_of(call, *arguments, **keywords):
    with pytest.raises(MaptoolsError) as caught:
        call(*arguments, **keywords)
    return caught.value.reason


def test_repeating_a_request_gives_the_same_job(client, spec):
    with ThreadPoolExecutor(8) as threads:
        [job_id] = {job.id for job in threads.map(client.create_job, [spec()] * 8)}
    done = client.wait(job_id)
    assert client.create_job(spec()) == done
    assert client.wait(client.create_job(spec(seed=1)).id).id != job_id
    client.delete_job(job_id)
    assert reason_of(client.get_job, job_id) == "JOB_NOT_FOUND"
    again = client.wait(client.create_job(spec()).id)
    assert again.id != job_id
    assert again.compile == done.compile


def test_a_refused_input_is_not_tried_again(client, spec):
    job = client.create_job(spec(mesh="1x1"))
    with pytest.raises(FitError):
        client.wait(job.id)
    assert client.create_job(spec(mesh="1x1")).id == job.id


def test_the_queue_is_bounded_and_cancelling_stops_the_work(server, client, spec):
    running, worker = stalled_job(server, client, spec())
    waiting = [client.create_job(spec(seed=seed)) for seed in (1, 2)]
    assert reason_of(client.create_job, spec(seed=3)) == "QUEUE_FULL"
    assert client.create_job(spec(seed=2)) == waiting[1]
    assert list(client.list_jobs(JobState.JOB_STATE_QUEUED)) == waiting[::-1]
    assert reason_of(client.delete_job, running.id) == "JOB_NOT_FINISHED"
    assert reason_of(client.wait, running.id, timeout=0.05) == "DEADLINE_EXCEEDED"

    for job in (waiting[0], running):
        assert client.cancel_job(job.id).state == JobState.JOB_STATE_CANCELLED
        assert reason_of(client.wait, job.id) == "JOB_CANCELLED"
    assert is_gone(worker)
    assert client.get_job(waiting[0].id).attempts == 0
    done = client.wait(waiting[1].id)
    assert client.cancel_job(done.id) == done
    assert client.wait(client.create_job(spec()).id).id != running.id


def test_interrupting_a_client_cancels_only_the_job_that_it_made(server, client, spec):
    def impatient(task, done, total):
        if task == "waiting for a worker":
            raise KeyboardInterrupt

    def interrupted(seed):
        with pytest.raises(KeyboardInterrupt):
            client.compile(MODEL, progress=impatient, seed=seed, **QUICK)

    running, worker = stalled_job(server, client, spec())
    others = client.create_job(quick_spec(client.upload_model(MODEL), seed=5))
    with ThreadPoolExecutor() as threads:
        list(threads.map(interrupted, (5, 6)))
    own, *_ = client.list_jobs()
    assert own.state == JobState.JOB_STATE_CANCELLED
    worker.resume()
    assert client.wait(running.id).compile.summary == client.wait(others.id).compile.summary


def test_a_job_whose_worker_dies_fails_alone(server, client, spec):
    job, worker = stalled_job(server, client, spec())
    following = client.create_job(spec(seed=1))
    worker.kill()
    assert reason_of(client.wait, job.id) == "WORKER_CRASHED"
    assert client.get_job(job.id).attempts == 1
    client.wait(following.id)
    assert client.wait(client.create_job(spec()).id).id != job.id


def test_a_job_that_needs_too_much_memory_fails_alone(client, spec, digits, tmp_path):
    np.savez_compressed(tmp_path / "many.npz", input=np.zeros((2**21, 1, 8, 8), np.uint8))
    inputs = client.upload_arrays(tmp_path / "many.npz")
    job = client.create_job(
        JobSpec(run={"artifact": client.upload_artifact(digits), "inputs": inputs})
    )
    with pytest.raises(ServiceError, match="limit of 500 MiB") as caught:
        client.wait(job.id)
    assert caught.value.reason == "MEMORY_LIMIT"
    client.wait(client.create_job(spec()).id)


def test_the_limit_on_tiles(client):
    with pytest.raises(LimitError, match="50"):
        client.compile(MODEL, xbar="16x4", **QUICK)
    with pytest.raises(LimitError, match=r"tiles of the artifact is \d+, over the limit of 50"):
        client.compile(maptools.compile(MODEL, xbar="16x4", stop_after="tile"))


def test_a_large_upload_is_refused_on_its_header(client, stub, tmp_path):
    data = bytes(2 * 2**20 + 1)
    with refused("RESOURCE_EXHAUSTED", "LIMIT_EXCEEDED", "blob.size"):
        upload(stub, b"", blob_of(data))
    (tmp_path / "large.npz").write_bytes(data)
    with pytest.raises(LimitError, match=r"large\.npz: .* limit of 2,097,152"):
        client.upload_arrays(tmp_path / "large.npz")
    assert client.server_info().limits.max_upload_bytes == 2 * 2**20


def test_collecting_spares_what_is_used_or_about_to_be(server, client, stub, spec, tmp_path):
    client.wait(client.create_job(spec(seed=122)).id)  # keeps the model in use
    job = client.wait(client.create_job(spec(seed=123)).id)
    result, model = job.compile.artifact.sha256, blob_of(MODEL.read_bytes()).sha256
    forgotten = upload(stub, b"forgotten")
    (tmp_path / "wanted").write_bytes(b"wanted again")
    wanted = client.upload_arrays(tmp_path / "wanted").sha256

    def let_two_hours_pass():
        for file in (server.data / "blobs").iterdir():
            os.utime(file, (time.time() - 7200,) * 2)

    def stored():
        return {file.name for file in (server.data / "blobs").iterdir()}

    let_two_hours_pass()
    fresh = upload(stub, b"fresh")
    client.upload_arrays(tmp_path / "wanted")
    client.collect_blobs()
    assert stored() >= {result, model, fresh, wanted}
    assert forgotten not in stored()

    client.delete_job(job.id)
    size = (server.data / "blobs" / result).stat().st_size
    collected = client.collect_blobs()
    assert (collected.removed_blobs, collected.removed_bytes) == (1, size)
    assert result not in stored()


def test_a_blob_damaged_on_disk_is_never_used(server, client, digits):
    def damage(sha256):
        file = server.data / "blobs" / sha256
        data = bytearray(file.read_bytes())
        data[len(data) // 2] ^= 1
        file.unlink()
        file.write_bytes(data)

    damage(client.upload_model(MODEL).sha256)
    with pytest.raises(ServiceError, match="damaged on the server's disk"):
        client.compile(MODEL, **QUICK)
    assert client.compile(MODEL, **QUICK) == digits
    result = next(client.list_jobs()).compile.artifact
    damage(result.sha256)
    assert reason_of(client.download_artifact, result) == "DIGEST_MISMATCH"
    assert reason_of(client.get_summary, result) == "BLOB_NOT_FOUND"
    assert client.compile(MODEL, **QUICK) == digits


def test_uploads_are_bounded_and_abandoned_ones_leave_nothing(server, stub):
    blob, gate = blob_of(b"never sent whole"), threading.Event()

    def beginning():
        yield pb.UploadBlobRequest(blob=blob, data=b"never")
        gate.wait()

    def under_way():
        return len(list((server.data / "scratch").iterdir()))

    eventually(lambda: under_way() == 0)
    calls = [stub.UploadBlob.future(beginning()) for _ in range(32)]
    try:
        eventually(lambda: under_way() == 32)
        with refused("UNAVAILABLE", "BUSY"):
            upload(stub, b"one more")
    finally:
        for call in calls:
            call.cancel()
        gate.set()
    eventually(lambda: under_way() == 0)
    assert not (server.data / "blobs" / blob.sha256).exists()
    upload(stub, b"one more")


def test_a_disk_that_takes_no_more_fails_calls_and_jobs_but_not_the_server(
    server, client, stub, spec
):
    job, worker = stalled_job(server, client, spec())
    process = psutil.Process(server.process.pid)
    usual = process.rlimit(psutil.RLIMIT_FSIZE)
    process.rlimit(psutil.RLIMIT_FSIZE, (0, usual[1]))
    try:
        with refused("RESOURCE_EXHAUSTED", "DISK_FULL"):
            upload(stub, bytes(2**20))
        assert reason_of(client.create_job, spec(seed=1)) == "FILE_ERROR"
        worker.resume()
        assert reason_of(client.wait, job.id) == "FILE_ERROR"
        assert next(client.list_jobs()).state == JobState.JOB_STATE_FAILED
    finally:
        process.rlimit(psutil.RLIMIT_FSIZE, usual)
    eventually(lambda: job.id in [each.id for each in client.list_jobs(JobState.JOB_STATE_FAILED)])
    assert client.wait(client.create_job(spec()).id).id != job.id


def test_runaway_work_meets_the_time_limit(tmp_path, digits):
    with (
        running_server(tmp_path, "--job-seconds", 0.01, "--read-seconds", 0.01) as server,
        Client(server.address) as client,
    ):
        # No worker starts that quickly.
        assert reason_of(client.compile, MODEL) == "TIME_LIMIT"
        assert reason_of(client.find_problems, client.upload_artifact(digits)) == "TIME_LIMIT"
        assert not workers_of(server)
        eventually(lambda: not any((tmp_path / "scratch").iterdir()))

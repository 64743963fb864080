"""Remote work gives what local work gives: bytes, progress and errors."""

import inspect
import shutil
import socket
from contextlib import ExitStack

import numpy as np
import onnx
import pytest
from onnx import TensorProto
from PIL import Image

import maptools
from maptools.client import Client, ServiceError
from maptools.core import storage
from maptools.core.errors import DataWarning, FitError, MaptoolsError, OptionError
from maptools.data.samples import ImageOptions
from tests.networks import DIGITS, EDGE
from tests.onnx_models import Model
from tests.server.helpers import MODEL, QUICK, download, eventually, quick_spec
from tests.server_process import running_server

CALIBRATION = DIGITS / "calibration.npz"
IMAGES = np.load(DIGITS / "test.npz")["x"][:3]


def assert_same_arrays(remote, local):
    assert list(remote) == list(local)
    for name, array in local.items():
        np.testing.assert_array_equal(remote[name], array, strict=True)


def assert_same_error(remotely, locally):
    with pytest.raises(MaptoolsError) as local:
        locally()
    with pytest.raises(MaptoolsError) as remote:
        remotely()
    seen = [(type(error), str(error), error.field) for error in (remote.value, local.value)]
    assert seen[0] == seen[1]


def test_compile_takes_the_keywords_of_local_compile():
    remote = list(inspect.signature(Client.compile).parameters)
    assert remote == ["self", *inspect.signature(maptools.compile).parameters]


@pytest.mark.parametrize(
    ("model", "keywords"),
    [
        (MODEL, {}),
        (MODEL, {**QUICK, "xbar": "32x8", "chip": "basic", "fc": "device", "seed": 3}),
        (MODEL, {"quantize": 8, "calibration": CALIBRATION}),
        (MODEL, {**QUICK, "quantize": 4, "calibration": IMAGES}),
        (MODEL, {**QUICK, "quantize": 8, "random_calibration": True}),
        (MODEL, {**QUICK, "replicate": True, "mesh": "4x4"}),
        (MODEL, {**QUICK, "fps": 30_000, "quantize": 8, "calibration": CALIBRATION}),
        (EDGE / "external_data.onnx", QUICK),
        (EDGE / "names_missing_and_non_ascii.onnx", QUICK),
    ],
)
def test_remote_compile_gives_the_same_bytes(client, model, keywords):
    remote, local = client.compile(model, **keywords), maptools.compile(model, **keywords)
    assert remote.to_bytes() == local.to_bytes()


def test_the_stored_blob_is_the_file_that_local_work_saves(client, stub, digits, tmp_path):
    job = client.wait(client.create_job(quick_spec(client.upload_model(MODEL))).id)
    digits.save(tmp_path / "local.pb")
    assert download(stub, job.compile.artifact.sha256) == (tmp_path / "local.pb").read_bytes()
    assert job.compile.summary == digits.summary


def test_calibration_from_a_folder_of_images(client, tmp_path):
    for number, pixels in enumerate(np.random.default_rng(0).integers(256, size=(3, 20, 20, 3))):
        Image.fromarray(pixels.astype(np.uint8)).save(tmp_path / f"{number}.png")
    keywords = {**QUICK, "quantize": 8, "calibration": tmp_path, "images": ImageOptions(std=[0.5])}
    assert client.compile(MODEL, **keywords) == maptools.compile(MODEL, **keywords)


def test_warnings_about_data_are_the_local_ones(client, tmp_path):
    Image.fromarray(np.rint(IMAGES[0, 0] * 4095).astype(np.uint16)).save(tmp_path / "a.png")
    keywords = {**QUICK, "quantize": 8, "calibration": tmp_path}
    artifact = client.compile(MODEL, **keywords)
    assert artifact == maptools.compile(MODEL, **keywords)
    assert {"dark_images", "unusual_scale"} <= {told.code for told in artifact.mapping.warnings}
    with pytest.warns(DataWarning) as caught:
        client.run(client.upload_artifact(artifact), IMAGES)
    assert [entry.message.code for entry in caught] == ["unusual_scale", "range_mismatch"]


@pytest.mark.parametrize("suffix", [".pb", ".json"])
def test_resuming_from_a_partial_artifact(client, digits, tmp_path, suffix):
    client.compile(MODEL, **{**QUICK, "stop_after": "tile"}).save(tmp_path / f"partial{suffix}")
    assert client.compile(tmp_path / f"partial{suffix}", stop_after="deploy") == digits


def test_weights_beside_the_artifact_go_both_ways(client, tmp_path):
    model = Model()
    weights = np.eye(4100, dtype=np.float32)
    assert weights.nbytes > storage.INLINE_LIMIT
    path = model.save(tmp_path / "big.onnx", model.op("MatMul", model.input([1, 4100]), weights))
    artifact = client.compile(path, **QUICK)
    assert artifact == maptools.compile(path, **QUICK)
    stored = client.upload_artifact(artifact)
    assert stored.weights_sha256 == artifact.params.table().sha256
    x = model.random(1, 4100)
    [output] = client.run(stored, x).values()
    np.testing.assert_array_equal(output, x)
    stored.weights_sha256 = ""
    with pytest.raises(MaptoolsError, match=r"^cannot open the artifact: weights file .* missing"):
        client.get_summary(stored)


@pytest.mark.parametrize("inputs", [IMAGES, {"input": IMAGES}, IMAGES.tolist()])
def test_remote_run_gives_the_same_outputs(client, digits, inputs):
    assert_same_arrays(client.run(digits, inputs), maptools.run(digits, inputs))


def test_a_stored_artifact_is_replicated_read_and_run(client, digits):
    rate = 4 * maptools.compile(digits).summary.frames_per_second
    fast = client.compile(digits, fps=rate)
    stored = client.upload_artifact(fast)
    assert client.get_summary(stored).frames_per_second >= 0.999 * rate
    assert client.get_mapping(stored, "replication").replication.clusters
    assert_same_arrays(client.run(stored, IMAGES), maptools.run(fast, IMAGES))


def test_replication_stays_within_the_servers_tiles(digits, tmp_path):
    most, keywords = digits.summary.tiles + 2, {"mesh": "4x4", "effort": "low"}
    free = maptools.compile(MODEL, replicate=True, **keywords).summary
    with running_server(tmp_path, "--max-tiles", most) as server, Client(server.address) as client:
        assert client.compile(MODEL, replicate=True, **keywords).summary.tiles <= most < free.tiles
        with pytest.raises(FitError, match=f"cannot be reached; .* there is room for {most}"):
            client.compile(MODEL, fps=0.99 * free.frames_per_second, **keywords)


def test_remote_analog_run(client):
    chip = {"analog": {"read_noise": 0.02}}
    artifact = client.compile(MODEL, CALIBRATION, quantize=8, chip=chip)
    noisy = client.run(artifact, IMAGES, analog=True)
    assert_same_arrays(noisy, maptools.run(artifact, IMAGES, analog=True))
    assert (noisy["logits"] != client.run(artifact, IMAGES)["logits"]).any()


def test_a_remote_compile_and_run_take_programs(client):
    keys = {"xbar": "50x20", "mesh": "2x3", "chips": 2, "reprogram": True, "batch": 4, **QUICK}
    artifact = client.compile(MODEL, CALIBRATION, quantize=8, **keys)
    assert artifact == maptools.compile(MODEL, calibration=CALIBRATION, quantize=8, **keys)
    assert (artifact.summary.chips, artifact.summary.phases) == (2, 3)
    assert_same_arrays(client.run(artifact, IMAGES), maptools.run(artifact, IMAGES))


def test_a_remote_run_takes_an_age(client):
    artifact = client.compile(MODEL, CALIBRATION, quantize=8, chip="hermes")
    aged = client.run(artifact, IMAGES, age="30d")
    assert_same_arrays(aged, maptools.run(artifact, IMAGES, age="30d"))
    assert (aged["logits"] != client.run(artifact, IMAGES, analog=True)["logits"]).any()
    ideal = client.compile(artifact, set={"array.device.model": "ideal"})
    with pytest.warns(UserWarning, match="the age has no effect"):
        client.run(ideal, IMAGES, age="30d")


def test_text_goes_through_a_run(client, tmp_path):
    model = Model(opset=20)
    words = model.input([2], data_type=TensorProto.STRING)
    path = model.save(tmp_path / "text.onnx", model.op("StringConcat", words, words))
    artifact, inputs = client.compile(path, **QUICK), np.array(["a", "bç"], object)
    assert_same_arrays(client.run(artifact, inputs), maptools.run(artifact, inputs))


def test_progress_is_that_of_local_work(client):
    def reports(compile):
        seen = []
        compile(MODEL, progress=lambda *report: seen.append(report), seed=77, **QUICK)
        return seen

    local, remote = reports(maptools.compile), reports(client.compile)
    remote = [report for report in remote if report[0] not in ("upload", "waiting for a worker")]
    # The job does not wait for its watcher, and reports within a task are thinned out.
    rest = iter(local)
    assert all(report in rest for report in remote)
    assert ("verify", 0, 1) in remote
    assert remote[-1] == local[-1] == ("verify", 1, 1)


@pytest.mark.parametrize(
    ("source", "keywords"),
    [
        ("missing.onnx", {}),
        ("cut short.onnx", {}),
        ("cut short.pb", {}),
        ("external_data.onnx", {}),
        ("./my models/unknown.onnx", {}),
        ("digits.onnx", {"mesh": "1x1"}),
        ("digits.onnx", {"fps": 1e12}),
        ("digits.onnx", {"fps": 300_000, "mesh": "3x3"}),
        ("digits.onnx", {"fps": 0}),
        ("digits.onnx", {"fps": 100, "replicate": True}),
        ("digits.onnx", {"xbar": "0x4"}),
        ("digits.onnx", {"plaec": "anneal"}),
        ("digits.onnx", {"input_shapes": {"nothing": "1x2"}}),
        ("digits.onnx", {"quantize": 8}),
        ("digits.onnx", {"quantize": 8, "calibration": "missing.npz"}),
        ("digits.onnx", {"quantize": 8, "calibration": "cut short.pb"}),
        ("digits.onnx", {"quantize": 8, "calibration": "wrong.npz"}),
        ("digits.onnx", {"quantize": 8, "calibration": np.zeros((2, 5))}),
        (
            "digits.onnx",
            {"quantize": 8, "calibration": "wrong.npz", "images": ImageOptions((4, 4))},
        ),
    ],
)
def test_compile_errors_read_as_local_ones(client, digits, tmp_path, monkeypatch, source, keywords):
    monkeypatch.chdir(tmp_path)
    shutil.copy(MODEL, tmp_path)
    shutil.copy(EDGE / "external_data.onnx", tmp_path)
    (tmp_path / "cut short.onnx").write_bytes(MODEL.read_bytes()[:999])
    (tmp_path / "cut short.pb").write_bytes(digits.to_bytes()[:999])
    np.savez("wrong.npz", input=np.zeros((2, 5)))
    (tmp_path / "my models").mkdir()
    model = Model()
    model.save("my models/unknown.onnx", model.op("Nonsense", model.input([1, 2])))
    keywords = {**QUICK, **keywords}
    assert_same_error(
        lambda: client.compile(source, **keywords), lambda: maptools.compile(source, **keywords)
    )


@pytest.mark.parametrize("inputs", [{"other": IMAGES}, IMAGES[..., :3], IMAGES * np.nan, {}, "a"])
def test_run_errors_read_as_local_ones(client, digits, inputs):
    assert_same_error(lambda: client.run(digits, inputs), lambda: maptools.run(digits, inputs))


def test_running_a_partial_artifact_is_refused_as_at_home(client, digits):
    partial = maptools.compile(digits, stop_after="tile")
    assert_same_error(lambda: client.run(partial, IMAGES), lambda: maptools.run(partial, IMAGES))


def test_a_broken_download_resumes_where_it_stopped(tmp_path):
    arrays = {"x": np.arange(2**22)}
    with ExitStack() as stack:
        servers = [stack.enter_context(running_server(tmp_path))]
        client = stack.enter_context(Client(servers[0].address))
        seen = []

        def restart_once(task, done, total):
            seen.append(done)
            if len(servers) == 1:
                servers[0].kill()
                again = running_server(tmp_path, "--listen", servers[0].address)
                servers.append(stack.enter_context(again))

        assert_same_arrays(
            client.download_arrays(client.upload_arrays(arrays), restart_once), arrays
        )
        assert seen == sorted(set(seen))
        eventually(lambda: "DownloadBlob OK" in servers[1].log())


def test_nobody_at_the_address():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        with (
            Client(address, retry_seconds=0) as client,
            pytest.raises(ServiceError, match=f"cannot reach a server at {address}") as caught,
        ):
            client.server_info()
    assert caught.value.reason == "UNAVAILABLE"


@pytest.mark.parametrize("address", ["", "127.0.0.1", "127.0.0.1:70000", "http://127.0.0.1:1"])
def test_a_wrong_address_is_refused(address):
    with pytest.raises(OptionError, match="expected an address such as"):
        Client(address)


def test_set_changes_the_default_or_the_stored_chip_on_a_server(client):
    first = {"mesh": "6x6", "dead_tiles": [[5, 5]], "crossbar.rows": 144}
    partial = client.compile(MODEL, set=first, **QUICK)
    assert partial.to_bytes() == maptools.compile(MODEL, set=first, **QUICK).to_bytes()
    second = {"precision.adc_bits": 5, "dead_tiles": [], "mesh.height": 4}
    resumed = client.compile(partial, set=second, **QUICK)
    assert resumed.to_bytes() == maptools.compile(partial, set=second, **QUICK).to_bytes()
    assert resumed.mapping.chip == maptools.load_chip(
        set={"mesh": "6x4", "crossbar.rows": 144, "precision.adc_bits": 5}
    )
    wrong = {"set": {"mesh": "4x4"}, **QUICK}
    assert_same_error(
        lambda: client.compile(partial, **wrong), lambda: maptools.compile(partial, **wrong)
    )


def test_data_replaces_a_stored_random_calibration_on_a_server_too(client):
    partial = maptools.compile(MODEL, quantize=8, random_calibration=True, stop_after="dispatch")
    assert partial.mapping.provenance.options.random_calibration
    remote = client.compile(partial, CALIBRATION, stop_after="quantize")
    assert not remote.mapping.provenance.options.random_calibration
    direct = maptools.compile(MODEL, quantize=8, calibration=CALIBRATION, stop_after="quantize")
    assert remote.to_bytes() == direct.to_bytes()
    with pytest.raises(OptionError, match="not both"):
        client.compile(partial, CALIBRATION, random_calibration=True)


def test_a_model_in_memory_compiles_as_at_home(client, digits):
    model = onnx.load(MODEL)
    assert client.compile(model, **QUICK).to_bytes() == digits.to_bytes()
    model.graph.node[0].input[0] = "absent"
    outside = onnx.load(EDGE / "external_data.onnx", load_external_data=False)
    for wrong in (model, outside, model.graph):
        assert_same_error(lambda m=wrong: client.compile(m), lambda m=wrong: maptools.compile(m))


@pytest.mark.parametrize("timeout", [1e7, 1e10, 1e300, float("inf")])
def test_a_long_timeout_does_not_expire_at_once(server, digits, timeout):
    with Client(server.address, timeout=timeout) as client:
        model = client.upload_model(MODEL)
        client.upload_arrays(np.array(timeout))
        job = client.wait(client.create_job(quick_spec(model)).id, timeout=timeout)
        assert client.download_artifact(job.compile.artifact) == digits


def test_a_timeout_that_is_no_number_is_refused(server):
    with (
        Client(server.address, timeout=float("nan")) as client,
        pytest.raises(maptools.MaptoolsError, match="timeout must be a number"),
    ):
        client.server_info()

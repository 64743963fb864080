"""The service as a client in any language meets it: through generated stubs alone."""

import os
import re

import grpc
import onnx
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)

from maptools.v1 import service_pb2 as pb
from maptools.v1.blob_pb2 import ArtifactRef, Blob, ModelRef
from maptools.v1.job_pb2 import JOB_STATE_FAILED, CompileSpec, JobSpec, RunSpec
from maptools.v1.mapping_pb2 import Mapping
from maptools.v1.noc_pb2 import DLE_METHOD_ANNEAL, Layout
from maptools.v1.options_pb2 import STAGE_PLACE, STAGE_ROUTE, STAGE_TILE
from tests.networks import EDGE
from tests.server.helpers import (
    MODEL,
    blob_of,
    download,
    eventually,
    finish,
    quick_spec,
    refused,
    upload,
)

ABSENT = "0" * 64


@pytest.fixture
def model(stub):
    return ModelRef(sha256=upload(stub, MODEL.read_bytes()), name="digits.onnx")


@pytest.fixture
def tiled(stub, model):
    spec = quick_spec(model, xbar="64x16")
    spec.compile.settings.stop_after = STAGE_TILE
    return finish(stub, spec).compile.artifact


@pytest.fixture
def whole(stub, model):
    return finish(stub, quick_spec(model)).compile.artifact


def parts(stub, artifact, *names):
    return stub.GetMapping(pb.GetMappingRequest(artifact=artifact, parts=names)).mapping


def problems(stub, artifact):
    return stub.VerifyArtifact(pb.VerifyArtifactRequest(artifact=artifact)).problems


def layout_in_a_row(stub, artifact):
    tiles = parts(stub, artifact, "ctg").ctg.tiles
    placements = [{"logical": tile.id, "physical": {"x": x}} for x, tile in enumerate(tiles)]
    return Layout(mesh={"width": len(tiles), "height": 2}, placements=placements)


def going_on(stub, artifact, **fields):
    return finish(stub, JobSpec(compile=CompileSpec(artifact=artifact, **fields))).compile.artifact


def test_a_layout_of_ones_own_is_routed_and_verified(stub, tiled):
    layout = layout_in_a_row(stub, tiled)
    result = going_on(stub, tiled, layout=layout)
    mapping = parts(stub, result)
    assert mapping.layout == layout
    assert [tile.position.x for tile in mapping.deployment.tiles] == list(range(layout.mesh.width))
    assert mapping.provenance.supplied_stages == [STAGE_PLACE]
    assert not problems(stub, result)


def test_a_layout_takes_the_place_of_a_finished_one(stub, whole):
    layout = layout_in_a_row(stub, whole)
    result = going_on(stub, whole, layout=layout)
    assert parts(stub, result, "layout").layout == layout
    assert not problems(stub, result)


@pytest.mark.parametrize("fault", ["shared", "outside", "left out", "apart"])
def test_an_illegal_layout_names_the_tile(stub, tiled, fault):
    layout = layout_in_a_row(stub, tiled)
    at, placement = next(pair for pair in enumerate(layout.placements) if pair[1].logical.index)
    tile = placement.logical
    name = rf"{tile.layer}, ?{tile.cluster}, ?{tile.block}, ?{tile.index}"
    if fault == "shared":
        placement.physical.x -= 1
    elif fault == "outside":
        placement.physical.y = 2
    elif fault == "apart":
        placement.physical.x, placement.physical.y = layout.mesh.width - 1, 1
    else:
        del layout.placements[at]
    with refused("INVALID_ARGUMENT", "VERIFICATION_FAILED") as caught:
        going_on(stub, tiled, layout=layout)
    assert re.search(name, caught.value.details())
    again = stub.CreateJob(
        pb.CreateJobRequest(spec={"compile": {"artifact": tiled, "layout": layout}})
    )
    assert (again.created, again.job.state, again.job.error.code) == (False, JOB_STATE_FAILED, 3)
    assert again.job.error.field.startswith("layout")


def test_an_empty_layout_is_not_taken_for_none(stub, tiled):
    with refused("INVALID_ARGUMENT", "VERIFICATION_FAILED"):
        going_on(stub, tiled, layout=Layout())


def test_settings_never_discard_a_layout_in_silence(stub, tiled):
    for settings in ({"stop_after": STAGE_TILE}, {"options": {"place": DLE_METHOD_ANNEAL}}):
        with refused("INVALID_ARGUMENT", "INVALID_OPTION", "layout"):
            going_on(stub, tiled, layout=layout_in_a_row(stub, tiled), settings=settings)


def test_a_routing_of_ones_own(stub, whole):
    routing = parts(stub, whole, "routing").routing
    for route in routing.routes:
        route.virtual_channel += 5
    mapping = parts(stub, going_on(stub, whole, routing=routing))
    assert mapping.routing == routing
    assert mapping.provenance.supplied_stages == [STAGE_ROUTE]
    assert (
        min(row.virtual_channel for r in mapping.deployment.routers for row in r.packet_table) == 5
    )
    del routing.routes[0].edges[:]
    with refused("INVALID_ARGUMENT", "VERIFICATION_FAILED"):
        going_on(stub, whole, routing=routing)


def test_reads_give_parts_without_weights(stub, whole, tiled, digits):
    local = digits.mapping
    assert parts(stub, whole, "host_graph", "ctg") == Mapping(
        host_graph=local.host_graph, ctg=local.ctg
    )
    assert parts(stub, whole).params == digits.params.table()
    assert stub.GetSummary(pb.GetSummaryRequest(artifact=whole)).summary == local.summary
    wanted = local.deployment.tiles[1]
    tile = stub.GetTile(pb.GetTileRequest(artifact=whole, tile=wanted.id))
    assert (tile.deployed, tile.router.position) == (wanted, wanted.position)
    assert stub.GetTile(pb.GetTileRequest(artifact=tiled, tile={})).HasField("logical")
    with refused("INVALID_ARGUMENT", "INVALID_OPTION", "tile"):
        stub.GetTile(pb.GetTileRequest(artifact=whole, tile={"layer": 99}))
    with refused("INVALID_ARGUMENT", "INVALID_REQUEST", "parts") as caught:
        parts(stub, whole, "hostgraph")
    assert "did you mean 'host_graph'" in caught.value.details()


def test_verify_reports_a_tampered_artifact(stub, whole):
    mapping = Mapping.FromString(download(stub, whole.sha256))
    mapping.summary.hop_load += 1
    [problem] = problems(stub, ArtifactRef(sha256=upload(stub, mapping.SerializeToString())))
    assert problem.field == "summary.hop_load"
    with refused("INVALID_ARGUMENT", "INVALID_ARTIFACT") as caught:
        problems(stub, ArtifactRef(sha256=upload(stub, b"\xff" * 9), name="mine.pb"))
    assert caught.value.details().startswith("cannot open mine.pb: ")


def test_presets_health_and_reflection(stub, server):
    chips = stub.ListChipPresets(pb.ListChipPresetsRequest()).chips
    assert {chip.name: chip.crossbar.rows for chip in chips}["default"] == 1152
    name = "maptools.v1.MaptoolsService"
    with grpc.insecure_channel(server.address) as channel:
        assert name in ProtoReflectionDescriptorDatabase(channel).get_services()
        health = health_pb2_grpc.HealthStub(channel)
        request = health_pb2.HealthCheckRequest(service=name)
        serving = health_pb2.HealthCheckResponse.SERVING
        assert health.Check(request).status == next(health.Watch(request)).status == serving
        with pytest.raises(grpc.RpcError) as caught:
            health.Check(health_pb2.HealthCheckRequest(service="other"))
        assert caught.value.code() == grpc.StatusCode.NOT_FOUND


@pytest.mark.parametrize("size", [0, 1, 2**20, 5 * 2**20 + 1])
def test_blobs_come_back_as_they_went(stub, size):
    data = os.urandom(size)
    sha256 = upload(stub, data)
    assert stub.GetBlob(pb.GetBlobRequest(sha256=sha256)).blob == blob_of(data)
    assert download(stub, sha256) == data
    assert download(stub, sha256, size // 2) == data[size // 2 :]
    with refused("INVALID_ARGUMENT", "INVALID_REQUEST", "offset"):
        download(stub, sha256, size + 1)


@pytest.mark.parametrize(
    ("data", "reason", "field"),
    [
        (b"promisee", "DIGEST_MISMATCH", "blob.sha256"),
        (b"promise", "INVALID_REQUEST", "blob.size"),
        (b"promised!", "INVALID_REQUEST", "blob.size"),
    ],
)
def test_uploads_are_checked_on_arrival(stub, server, data, reason, field):
    blob = blob_of(b"promised")
    with refused("INVALID_ARGUMENT", reason, field):
        upload(stub, data, blob)
    with refused("NOT_FOUND", "BLOB_NOT_FOUND"):
        download(stub, blob.sha256)
    eventually(lambda: not any((server.data / "scratch").iterdir()))


def test_an_upload_needs_its_header(stub):
    for messages in ([], [pb.UploadBlobRequest(data=b"x")]):
        with refused("INVALID_ARGUMENT", "INVALID_REQUEST", "blob"):
            stub.UploadBlob(iter(messages))


@pytest.mark.parametrize("name", ["", "../jobs.sqlite", "A" * 64, ABSENT + "\n"])
def test_only_a_digest_names_a_blob(stub, name):
    for call in (
        lambda: upload(stub, b"", Blob(sha256=name, size=1)),
        lambda: download(stub, name),
        lambda: stub.GetBlob(pb.GetBlobRequest(sha256=name)),
        lambda: problems(stub, ArtifactRef(sha256=name)),
        lambda: finish(stub, quick_spec(ModelRef(sha256=name))),
    ):
        with refused("INVALID_ARGUMENT", "INVALID_REQUEST"):
            call()


def test_external_data_stays_inside_the_store(stub, model, server, tmp_path):
    outside = tmp_path / "outside.data"
    climbing = f"../../../{os.path.relpath(outside, server.data)}"
    for locations in ([outside], [climbing], ["a\\..\\b"], [""], ["."], ["a" * 300], ["a", "a/b"]):
        del model.external_data[:]
        for location in locations:
            model.external_data.add(location=str(location), sha256=model.sha256)
        with refused("INVALID_ARGUMENT", "INVALID_REQUEST"):
            finish(stub, quick_spec(model))
    assert not outside.exists()


def test_a_model_reads_only_what_was_uploaded(stub, server, tmp_path):
    outside = tmp_path / "weights.data"
    outside.write_bytes((EDGE / "external_data.onnx.data").read_bytes())
    in_store = upload(stub, outside.read_bytes())
    model = onnx.load(EDGE / "external_data.onnx", load_external_data=False)
    for location in (str(outside), f"../../../blobs/{in_store}", in_store):
        for entry in (
            entry for tensor in model.graph.initializer for entry in tensor.external_data
        ):
            entry.value = location if entry.key == "location" else entry.value
        ref = ModelRef(sha256=upload(stub, model.SerializeToString()), name="m.onnx")
        with refused("INVALID_ARGUMENT", "INVALID_MODEL") as caught:
            finish(stub, quick_spec(ref))
        assert caught.value.details().startswith("m.onnx: the external data file")
        assert str(server.data) not in caught.value.details()


def test_an_artifact_reads_only_its_own_weights(stub, whole, tmp_path):
    mapping = Mapping.FromString(download(stub, whole.sha256))
    (tmp_path / "weights").write_bytes(mapping.params.inline_data)
    mapping.params.file_name = str(tmp_path / "weights")
    with refused("INVALID_ARGUMENT", "INVALID_ARTIFACT", "params.file_name"):
        problems(stub, ArtifactRef(sha256=upload(stub, mapping.SerializeToString())))


def test_incomplete_requests_name_the_field(stub, model, whole):
    for spec, field in (
        (JobSpec(), "spec"),
        (JobSpec(compile={}), "spec.compile"),
        (JobSpec(compile={"model": model, "layout": {}}), "spec.compile.layout"),
        (JobSpec(run=RunSpec(artifact=whole)), "spec.run.inputs.sha256"),
    ):
        with refused("INVALID_ARGUMENT", "INVALID_REQUEST", field):
            finish(stub, spec)
    with refused("NOT_FOUND", "BLOB_NOT_FOUND", "spec.compile.model.sha256"):
        finish(stub, quick_spec(ModelRef(sha256=ABSENT)))
    with refused("NOT_FOUND", "JOB_NOT_FOUND", "id"):
        list(stub.WatchJob(pb.WatchJobRequest(id="x" * 20_000)))
    with refused("INVALID_ARGUMENT", "INVALID_REQUEST", "page_token"):
        stub.ListJobs(pb.ListJobsRequest(page_token="-1"))


def test_an_option_from_a_later_release_is_refused(stub, model):
    spec = quick_spec(model)
    spec.compile.settings.options.MergeFromString(b"\xa0\x38\x01")  # field 900
    with refused("INVALID_ARGUMENT", "INVALID_REQUEST"):
        finish(stub, spec)


def test_a_request_that_cannot_be_parsed(server):
    with (
        grpc.insecure_channel(server.address) as channel,
        refused("INVALID_ARGUMENT", "INVALID_REQUEST"),
    ):
        channel.unary_unary("/maptools.v1.MaptoolsService/GetJob")(b"\xff")


def test_a_long_message_still_fits_a_status(stub):
    with refused("INVALID_ARGUMENT", "INVALID_ARTIFACT"):
        problems(stub, ArtifactRef(sha256=upload(stub, b"\xff"), name="é" * 2000))


def test_paging_neither_repeats_nor_hides(stub, model):
    made = [finish(stub, quick_spec(model, seed=900 + n)).id for n in range(5)]
    first = stub.ListJobs(pb.ListJobsRequest(page_size=2))
    stub.DeleteJob(pb.DeleteJobRequest(id=made[3]))
    finish(stub, quick_spec(model, seed=999))
    second = stub.ListJobs(pb.ListJobsRequest(page_size=3, page_token=first.next_page_token))
    assert [job.id for job in (*first.jobs, *second.jobs)] == made[::-1]
    failed = stub.ListJobs(pb.ListJobsRequest(state=JOB_STATE_FAILED, page_size=200))
    assert {job.state for job in failed.jobs} <= {JOB_STATE_FAILED}
    assert not failed.next_page_token


def test_one_line_in_the_log_for_each_call_and_job(stub, server, model):
    model.name = "two\nlines.onnx"
    job = finish(stub, quick_spec(model))
    [line] = eventually(lambda: [line for line in server.log().splitlines() if job.id in line])
    assert re.search(r"job \w+ SUCCEEDED [\d.]+s attempts=1 'compile two\\nlines.onnx'$", line)
    pattern = r"call MaptoolsService/GetJob NOT_FOUND JOB_NOT_FOUND [\d.]+ms ipv4:127.0.0.1"
    before = len(re.findall(pattern, server.log()))
    with refused("NOT_FOUND", "JOB_NOT_FOUND"):
        stub.GetJob(pb.GetJobRequest())
    eventually(lambda: len(re.findall(pattern, server.log())) == before + 1)

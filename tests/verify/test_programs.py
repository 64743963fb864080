"""Mappings of several programs: right ones pass, and each fault in a plan or a cut is named."""

import numpy as np
import onnx
import pytest

import maptools
from maptools.v1.ctg_pb2 import CONNECTION_KIND_CAST
from maptools.v1.graph_pb2 import (
    BRIDGE_DIRECTION_TO_DEVICE,
    CUT_KIND_PARTIAL_SUMS,
    CUT_KIND_STREAM,
    ELEMENT_ORDER_CHANNELS_FIRST,
)
from maptools.v1.tensor_pb2 import DATA_TYPE_FLOAT16, DATA_TYPE_FLOAT32
from maptools.verify import find_problems
from tests.onnx_models import Model
from tests.random_graphs import random_chip, random_model
from tests.verify.faults import assert_named, damage
from tests.verify.subjects import build_model, compiled, in_programs, stripped

KEPT = "chip", "provenance", "replication", "partition", "analysis", "summary"
WAYS = {
    "chips": {"mesh": "3x3", "chips": "auto"},
    "phases": {"mesh": "2x2", "reprogram": True, "streams_per_tile": 2},
    "both": {"mesh": "2x1", "chips": 2, "reprogram": True, "batch": 4},
    "copies": {"mesh": "4x4", "chips": 5, "replicate": True},
}


def assert_sound(artifact):
    for keep in ((), ("analysis", "summary"), KEPT):
        assert find_problems(stripped(artifact, keep)) == []
    assert find_problems(artifact) == []


@pytest.mark.parametrize("quantized", [False, True], ids=["float", "quantized"])
@pytest.mark.parametrize("way", WAYS)
def test_right_mappings_pass(way, quantized):
    artifact = compiled(quantized, **WAYS[way])
    assert artifact.mapping.deployment.programs
    assert_sound(artifact)


@pytest.mark.parametrize("stage", ["dispatch", "partition", "tile", "place", "route", "deploy"])
def test_partial_artifacts_pass(stage):
    assert find_problems(in_programs(stop_after=stage)) == []


@pytest.mark.parametrize("seed", range(8))
def test_random_graphs_pass(seed, tmp_path):
    onnx.save(random_model(seed, odd=seed % 2), path := tmp_path / "m.onnx")
    chip = random_chip(seed) | {"mesh": [3, 2], "dead_tiles": [[0, 1]] if seed % 3 else []}
    way = {"chips": "auto"} if seed < 4 else {"chips": 2, "reprogram": True}
    assert_sound(maptools.compile(path, chip=chip, fc="device", effort="low", **way))


def ends(owner, kind):
    """Return the bridges of the first cut of this kind, the one to the host first."""
    name = next(bridge.view.tensor.name for bridge in owner.bridges if bridge.cut == kind)
    return [bridge for bridge in owner.bridges if bridge.view.tensor.name == name]


def first_with(owner, name):
    return next(tile for tile in owner.tiles if tile.HasField(name))


def bridge_readers(owner):
    return [
        (tile, stream)
        for tile in owner.tiles
        for stream in tile.cast_inputs
        if stream.HasField("bridge")
    ]


# These take a CTG, or the Deployment of a stripped artifact.
EITHER = []


@damage(EITHER, "unavailable", "program 0 reads the cut", "which only program")
def read_what_a_later_phase_makes(owner):
    last = [bridge for bridge in owner.bridges if bridge.cut == CUT_KIND_STREAM][-1]
    early = owner.bridges.add()
    early.CopyFrom(last)
    early.id, early.segment = len(owner.bridges) - 1, 0
    early.direction = BRIDGE_DIRECTION_TO_DEVICE
    owner.tiles[0].cast_inputs[0].bridge = early.id


@damage(EITHER, "wrong_schedule", "goes back from device segment 1 to 0")
def run_a_reader_before_its_maker(owner):
    owner.schedule[0].device, owner.schedule[1].device = 1, 0


@damage(EITHER, "wrong_merge", "partial sums of tile", "are lost")
def drop_a_partial_sum(owner):
    first_with(owner, "sums_input").ClearField("sums_input")


@damage(EITHER, "wrong_merge", "hands on none")
def keep_a_partial_sum_back(owner):
    first_with(owner, "sums_output").ClearField("sums_output")


@damage(EITHER, "wrong_merge", "0 roots use the partial sums")
def drop_both_ends_of_a_partial_sum(owner):
    drop_a_partial_sum(owner)
    keep_a_partial_sum_back(owner)


@damage(EITHER, "wrong_bridge", "carries no partial sums into")
def add_a_stream_as_sums(owner):
    first_with(owner, "sums_input").sums_input = ends(owner, CUT_KIND_STREAM)[1].id


@damage(EITHER, "weight_cell", "have no cell")
def drop_a_row_of_a_piece(owner):
    del first_with(owner, "sums_output").config.xbar_icfg.runs[0]


@damage(EITHER, "weight_cell", "have two cells each")
def repeat_a_row_in_the_next_piece(owner):
    run = first_with(owner, "sums_input").config.xbar_icfg.runs[0]
    run.channels.first, run.channels.end, run.offset = 0, 2, 0
    first_with(owner, "sums_input").config.xbar_num_ichan = 4


@damage(EITHER, "mismatch", "hands its sums on")
def run_the_later_steps_in_each_piece(owner):
    piece = first_with(owner, "sums_output")
    roots = (tile for tile in owner.tiles if tile.config.HasField("tqc"))
    piece.config.op.CopyFrom(next(t for t in roots if t.id.layer == piece.id.layer).config.op)


@damage(EITHER, "wrong_shape", "only in a tensor of int32")
def round_partial_sums_to_floats(owner):
    for bridge in ends(owner, CUT_KIND_PARTIAL_SUMS):
        bridge.view.tensor.data_type = DATA_TYPE_FLOAT32


@damage(EITHER, "wrong_shape", "only in a tensor of float32")
def narrow_a_cut(owner):
    for bridge in ends(owner, CUT_KIND_STREAM):
        bridge.view.tensor.data_type = DATA_TYPE_FLOAT16


@damage(EITHER, "wrong_shape", "must have just what the cluster")
def reshape_partial_sums(owner):
    for bridge in ends(owner, CUT_KIND_PARTIAL_SUMS):
        bridge.view.shape.height //= 2
        bridge.view.shape.width *= 2


@damage(EITHER, "wrong_quantization", "one scale of 1")
def scale_a_cut(owner):
    for bridge in ends(owner, CUT_KIND_STREAM):
        bridge.quant.scales[0] = 0.5


@damage(EITHER, "wrong_quantization", "and the range")
def clip_a_cut(owner):
    for bridge in ends(owner, CUT_KIND_STREAM):
        bridge.quant.max -= 1


@damage(EITHER, "mismatch", "the other end of its cut")
def scale_one_end_of_a_cut(owner):
    ends(owner, CUT_KIND_STREAM)[1].quant.scales[0] = 2


@damage(EITHER, "wrong_bridge", "not channels last")
def turn_a_cut(owner):
    for bridge in ends(owner, CUT_KIND_STREAM):
        bridge.view.order = ELEMENT_ORDER_CHANNELS_FIRST


@damage(EITHER, "wrong_bridge", "no tile fills")
def drop_the_tap_of_a_cut(owner):
    number = ends(owner, CUT_KIND_STREAM)[0].id
    for tile in owner.tiles:
        for tap in [tap for tap in tile.bridge_taps if tap.bridge == number]:
            tile.bridge_taps.remove(tap)


@damage(EITHER, "wrong_schedule", "uses bridge 0 of segment 0")
def read_the_bridge_of_another_program(owner):
    readers = (pair for pair in bridge_readers(owner) if pair[0].program)
    next(stream for tile, stream in readers if not tile.id.layer).bridge = 0


@damage(EITHER, "mismatch", "its origin, bridge 0", "quant.scales")
def scale_a_repeated_bridge(owner):
    repeats = [one for one in owner.bridges if one.HasField("origin") and one.origin == 0]
    repeats[1].quant.scales[0] *= 2


@damage(EITHER, "missing", "lacks its origin")
def forget_an_origin(owner):
    owner.bridges[0].ClearField("origin")


@damage(EITHER, "wrong_schedule", "its cluster's root is in")
def split_a_cluster_without_a_cut(owner):
    owner.tiles[1].program = 1


@pytest.mark.parametrize(("edit", "code", "words"), EITHER)
def test_a_damaged_ctg_is_named(edit, code, words):
    artifact = in_programs(stop_after="tile")
    edit(artifact.mapping.ctg)
    assert_named(artifact, code, words)


@pytest.mark.parametrize(("edit", "code", "words"), EITHER)
def test_a_damaged_stripped_artifact_is_named(edit, code, words):
    artifact = stripped(in_programs())
    edit(artifact.mapping.deployment)
    assert_named(artifact, code, words)
    assert find_problems(artifact)[0].field.startswith("deployment")


@pytest.mark.parametrize(("edit", "code", "words"), EITHER)
def test_a_damaged_deployment_differs_from_its_ctg(edit, code, words):
    artifact = in_programs()
    edit(artifact.mapping.deployment)
    assert find_problems(artifact)[0].code == "mismatch"


STRIPPED = []


@damage(STRIPPED, "wrong_order", "program 0 runs on chip 0 in phase 1")
def swap_two_phases(deployment):
    deployment.programs[0].phase, deployment.programs[2].phase = 1, 0


@damage(STRIPPED, "duplicate", "has the name of another tensor")
def name_a_cut_like_the_input(deployment):
    for bridge in ends(deployment, CUT_KIND_STREAM):
        bridge.view.tensor.name = deployment.inputs[0].name


@damage(STRIPPED, "out_of_range", "the batch is 0")
def clear_the_batch(deployment):
    deployment.batch = 0


@damage(STRIPPED, "wrong_merge", "in program 0", "has no table")
def lose_a_programs_routers(deployment):
    for router in [router for router in deployment.routers if router.program == 0]:
        deployment.routers.remove(router)


@damage(STRIPPED, "wrong_order", "not listed by program")
def list_routers_backwards(deployment):
    deployment.routers.reverse()


@damage(STRIPPED, "shared_tile", "both placed at")
def place_two_tiles_of_a_program_alike(deployment):
    deployment.tiles[1].position.CopyFrom(deployment.tiles[0].position)


@pytest.mark.parametrize(("edit", "code", "words"), STRIPPED)
def test_damage_to_what_a_runtime_reads_is_named(edit, code, words):
    artifact = stripped(in_programs())
    edit(artifact.mapping.deployment)
    assert_named(artifact, code, words)


WHOLE = []


@damage(WHOLE, "missing_stage", "lacks its partition")
def lose_the_partition(m):
    m.ClearField("partition")


@damage(WHOLE, "unexpected", "has a partition")
def ask_for_no_programs(m):
    for name in ("chips", "reprogram", "batch"):
        m.provenance.options.ClearField(name)


@damage(WHOLE, "chip_limit", "take 2 chips", "allow 1")
def allow_one_chip(m):
    m.provenance.options.ClearField("chips")


@damage(WHOLE, "chip_limit", "lack reprogram")
def allow_one_phase(m):
    m.provenance.options.ClearField("reprogram")
    m.provenance.options.ClearField("batch")


@damage(WHOLE, "mismatch", "the batch is 4", "say 5")
def ask_for_another_batch(m):
    m.provenance.options.batch = 5


@damage(WHOLE, "wrong_order", "its turn is on chip 1")
def plan_two_programs_on_one_chip_at_once(m):
    m.partition.programs[1].program.chip = 0


@damage(WHOLE, "wrong_id", "which the device lacks")
def start_at_no_layer(m):
    m.partition.programs[-1].layer = 99


@damage(WHOLE, "mismatch", "the partition plans it for program")
def plan_another_cut(m):
    next(plan for plan in m.partition.programs if plan.tile).tile += 1


@damage(WHOLE, "duplicate", "starts with their prefix")
def choose_a_prefix_in_use(m):
    m.partition.tensor_prefix = m.origin_graph.inputs[0].name


@damage(WHOLE, "mismatch", "just the tensors of cuts start with")
def choose_another_prefix(m):
    m.partition.tensor_prefix = "other/"


@damage(WHOLE, "unexpected", "must not have origin")
def give_the_device_graph_an_origin(m):
    m.device_graph.bridges[0].origin = 0


@damage(WHOLE, "mismatch", "its origin", "quant.scales")
def scale_a_share_of_an_output(m):
    [one for one in m.ctg.bridges if one.HasField("origin")][-1].quant.scales[0] *= 2


@damage(WHOLE, "wrong_stream", "not from channel")
def read_the_cut_of_another_cluster(m):
    """The first root of layer 2 reads layer 1 and adds layer 0, and both come through cuts."""
    root = first_with(m.ctg, "gather_input")
    cast, gather = root.cast_inputs[0], root.gather_input
    cast.bridge, gather.bridge = gather.bridge, cast.bridge


@damage(WHOLE, "wrong_features", "lacks 'partial_sums'")
def hide_the_partial_sums(m):
    m.required_features.remove("partial_sums")


@damage(WHOLE, "wrong_features", "lacks 'programs'")
def hide_the_programs(m):
    m.required_features.remove("programs")


@damage(WHOLE, "wrong_figure", "phases is 0")
def hide_the_phases(m):
    m.summary.ClearField("phases")


@damage(WHOLE, "wrong_figure", "chips is 1")
def claim_one_chip(m):
    m.summary.chips = 1


@pytest.mark.parametrize(("edit", "code", "words"), WHOLE)
def test_damage_to_a_whole_artifact_is_named(edit, code, words):
    artifact = in_programs()
    edit(artifact.mapping)
    assert_named(artifact, code, words)


def test_no_connection_leaves_its_program():
    artifact = in_programs(stop_after="tile")
    ctg = artifact.mapping.ctg
    reader = next(index for index, tile in enumerate(ctg.tiles) if tile.id.layer == 1)
    ctg.tiles[reader].cast_inputs[0].connection = number = len(ctg.connections)
    ctg.connections.add(
        id=number, kind=CONNECTION_KIND_CAST, sources=[0], targets=[reader], load=8 * 8 * 4
    )
    assert_named(artifact, "wrong_schedule", ["connection", "program 0 to", "program 2"])


def test_a_layer_may_be_named_like_the_cuts(tmp_path):
    model = onnx.load(build_model(tmp_path / "m.onnx"))
    model.graph.node[0].name = "cut"
    onnx.save(model, path := tmp_path / "named.onnx")
    keywords = {"quantize": 8, "random_calibration": True, "stop_after": "tile", "xbar": "16x4"}
    artifact = maptools.compile(path, **keywords, **WAYS["chips"])
    assert any(name.startswith("cut/") for name in artifact.params)


def test_a_program_may_have_only_channels_that_nothing_reads(tmp_path):
    model = Model()
    wide = model.conv(model.input([1, 3, 8, 8]), 3, 8, (1, 1))
    half = model.op("Slice", wide, *(np.int64([number]) for number in (4, 8, 1)))
    path = model.save(tmp_path / "m.onnx", model.conv(half, 4, 4, (1, 1)))
    artifact = maptools.compile(path, xbar="16x4", mesh="1x1", reprogram=True)
    assert artifact.mapping.analysis.programs[0].latency_seconds == 0
    assert_sound(artifact)


def test_the_partition_is_checked_before_there_are_tiles():
    artifact = in_programs(stop_after="partition")
    artifact.mapping.partition.programs[2].layer = 0
    artifact.mapping.partition.programs[2].channel = 0
    assert_named(artifact, "wrong_order", ["program 2 starts at"])

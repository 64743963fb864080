"""Python's own pass over the conformance vectors, and the proof of what they cover."""

import json
import re
import shutil

import numpy as np
import pytest

import maptools
from maptools.core import limits
from maptools.core.format import FORMAT_VERSION, KNOWN_FEATURES
from maptools.v1 import ctg_pb2, geometry_pb2, graph_pb2, operator_pb2, tensor_pb2
from runtimes.conformance.make import add_missing, stored_frame
from runtimes.conformance.tile_values import tile_values
from tests.networks import ROOT
from tests.runtimes.vectors import (
    ADC_VECTORS,
    FOLDER,
    UNSOUND,
    VECTORS,
    content,
    each,
    each_refusal,
    stored_tile_values,
)

pytestmark = pytest.mark.filterwarnings("ignore::maptools.core.errors.DataWarning")


def frame(artifact, vector):
    return stored_frame(artifact, vector, FOLDER)


def bridge_values(artifact, entry):
    bridge = artifact.mapping.deployment.bridges[entry["id"]]
    if bridge.cut == graph_pb2.CUT_KIND_PARTIAL_SUMS:
        return np.frombuffer(content(entry), "<i4")
    return np.frombuffer(content(entry), np.uint8 if bridge.quant.max > 127 else np.int8)


@each("vector", VECTORS + ADC_VECTORS)
def test_python_gives_the_expected_bytes(vector):
    artifact = maptools.load(FOLDER / vector["artifact"])
    simulator = maptools.Simulator(artifact, analog=vector in ADC_VECTORS)
    outputs, streams = simulator.trace(frame(artifact, vector))
    assert {name: array.tobytes() for name, array in outputs.items()} == {
        entry["name"]: content(entry) for entry in vector["outputs"]
    }
    assert len(vector["bridges"]) == len(artifact.mapping.deployment.bridges)
    for bridge in vector["bridges"]:
        expected = bridge_values(artifact, bridge)
        assert np.array_equal(streams[f"bridge/{bridge['id']}"].ravel(), expected)
        assert len(set(expected)) >= 3, "a constant stream would prove little"


@each_refusal
def test_python_refuses(refusal):
    with pytest.raises(maptools.MaptoolsError):
        maptools.load(FOLDER / refusal["artifact"])


@each("vector", VECTORS + ADC_VECTORS)
def test_it_verifies_and_its_export_has_the_stored_tile_values(vector):
    artifact = maptools.load(FOLDER / vector["artifact"])
    maptools.verify(artifact)
    exported = tile_values(artifact, frame(artifact, vector), vector in ADC_VECTORS)
    assert exported == stored_tile_values(vector)


@each("flaw", UNSOUND)
def test_python_neither_verifies_nor_runs_an_unsound_artifact(flaw):
    for use in (maptools.verify, maptools.Simulator):
        with pytest.raises(maptools.MaptoolsError):
            use(maptools.load(FOLDER / flaw["artifact"]))


@pytest.fixture(scope="module")
def artifacts():
    return [maptools.load(FOLDER / vector["artifact"]) for vector in VECTORS]


def test_the_vectors_use_every_value_of_the_enums(artifacts):
    mappings = [artifact.mapping for artifact in artifacts]
    deployments = [mapping.deployment for mapping in mappings]
    ops = [tile.config.op for deployment in deployments for tile in deployment.tiles]
    bridges = [bridge for deployment in deployments for bridge in deployment.bridges]
    routers = [router for deployment in deployments for router in deployment.routers]
    rows = [row for router in routers for row in router.packet_table]
    for enum, used in [
        (operator_pb2.TileStep, {step for op in ops for step in op.steps}),
        (operator_pb2.ActivationMode, {op.act.mode for op in ops}),
        (operator_pb2.PoolMode, {op.pool.mode for op in ops}),
        (ctg_pb2.ConnectionKind, {c.kind for m in mappings for c in m.ctg.connections}),
        (graph_pb2.ElementOrder, {bridge.view.order for bridge in bridges}),
        (graph_pb2.CutKind, {bridge.cut for bridge in bridges}),
        (geometry_pb2.Port, {port for row in rows for port in row.outputs}),
        (geometry_pb2.Port, {router.merge.output for router in routers}),
    ]:
        assert [name for name, value in enum.items() if value and value not in used] == []
    assert {name for m in mappings for name in m.required_features} == set(KNOWN_FEATURES)


def tile_features(tile, params):
    config, op, tqc = tile.config, tile.config.op, tile.config.tqc
    conv = op.conv
    is_late_cluster = config.xbar_ocfg.first > 0
    casts_unsigned = tile.cast_inputs[0].is_unsigned
    gather = [tile.gather_input.is_unsigned] if tile.HasField("gather_input") else []
    return {
        "several streams": len(tile.cast_inputs) > 1,
        "a run inside its stream": any(run.offset for run in config.xbar_icfg.runs),
        "input dilation": conv.input_dilation.height > 1 and conv.input_dilation.width > 1,
        "dilation": conv.dilation.height != conv.dilation.width,
        "strides": conv.strides.height != conv.strides.width,
        "uneven pads": conv.pads.top != conv.pads.bottom and conv.pads.left != conv.pads.right,
        "groups": conv.groups > 1 and is_late_cluster and not conv.identity,
        "no bias": config.HasField("tqc") and not op.HasField("bias"),
        "gather from a bridge": tile.gather_input.HasField("bridge"),
        "gather from the mesh": tile.gather_input.HasField("virtual_channel"),
        "a gather offset": config.gather_offset > 0,
        "a tap inside its bridge": any(tap.offset for tap in tile.bridge_taps),
        "several output channels": len(tile.output_channels) > 1,
        "one table": tqc.HasField("table") and len(params[tqc.table.param]) == 1,
        "a table for each channel": tqc.HasField("table")
        and len(params[tqc.table.param]) > 1
        and is_late_cluster,
        "several divisors": len(tqc.average_rescales) > 1,
        "counted pads": op.pool.counted_pads.ByteSize() > 0,
        "wide sums before an average": bool(tqc.average_rescales) and tqc.sum_max > 127,
        "unsigned casts and a signed gather": casts_unsigned and gather == [False],
        "signed casts and an unsigned gather": not casts_unsigned and gather == [True],
        "a uint8 table": tqc.HasField("table") and params[tqc.table.param].dtype == np.uint8,
        "an unsigned average": bool(tqc.average_rescales) and tqc.output_max > 127,
        "an ADC step for each column of a pack": len(tile.adc_column_steps) > config.xbar_num_ochan,
        "Pool and Rsz together": op.HasField("pool") and op.HasField("resize_scales"),
    }


def replication_features(tile):
    config, op, region, pack = tile.config, tile.config.op, tile.config.region, tile.config.pack
    conv, pool, is_root = op.conv, op.pool, config.HasField("tqc")
    cast, gather = tile.cast_inputs[0].assembled.parts, tile.gather_input.assembled.parts
    forms = {
        "strides": conv.strides.width > 1 or conv.strides.height > 1,
        "dilation": conv.dilation.width > 1,
        "input dilation": conv.input_dilation.width > 1,
        "groups": conv.groups > 1,
        "a merge": not is_root,
        "overlapping Pool windows": pool.kernel_size.width > pool.strides.width,
        "several divisors": len(config.tqc.average_rescales) > 1,
    }
    return {
        **{f"a region with {name}": holds and region.left > 0 for name, holds in forms.items()},
        **{f"a pack with {name}": holds and pack.width > 1 for name, holds in forms.items()},
        "a region with Rsz": op.HasField("resize_scales") and region.top > 0 and region.left > 0,
        "a pack that overhangs": pack.width > 1 and conv.output_size.width % pack.width > 0,
        "a pack out of step with the picture": pack.width > 1
        and not op.HasField("pool")
        and region.left % pack.width > 0,
        "a border": len({pixels.width for pixels in tile.output_pixels}) > 1,
        "a cast input of four parts": len(cast) == 4,
        "a gather input of several parts": len(gather) > 1,
        "part of a bridge, cast": any(p.HasField("bridge") and p.pixels.left for p in cast),
        "part of a bridge, gathered": any(p.HasField("bridge") and p.pixels.left for p in gather),
        "a tap of a region": bool(tile.bridge_taps) and region.top > 0 and region.left > 0,
    }


def artifact_features(artifact):
    deployment = artifact.mapping.deployment
    views = [bridge.view for bridge in deployment.bridges]
    rows = [row for router in deployment.routers for row in router.packet_table]
    taken = [tile.position for tile in deployment.tiles]
    return {
        "several images": any(view.images > 1 for view in views),
        "several segments": sum(entry.HasField("device") for entry in deployment.schedule) > 1,
        "a host segment": any(entry.HasField("host") for entry in deployment.schedule),
        "float16": any(view.tensor.data_type == tensor_pb2.DATA_TYPE_FLOAT16 for view in views),
        "part of a tensor": any(bridge.channels.first for bridge in deployment.bridges),
        "fewer than 8 bits": deployment.precision.activation_bits < 8,
        "multicast": any(len(row.outputs) > 1 for row in rows),
        "a router without a tile": any(r.position not in taken for r in deployment.routers),
        "stripped": not artifact.mapping.HasField("device_graph"),
        "a later minor version": artifact.mapping.format_version.minor > FORMAT_VERSION.minor,
    }


def program_features(deployment):
    programs, bridges, tiles = deployment.programs, deployment.bridges, deployment.tiles
    cuts = {bridge.id for bridge in bridges if bridge.cut}
    names = [bridge.view.tensor.name for bridge in bridges if bridge.cut]
    origins = [(b.direction, b.origin) for b in bridges if b.HasField("origin")]
    repeated = {
        direction for direction, origin in origins if origins.count((direction, origin)) > 1
    }
    gathers = [tile.gather_input for tile in tiles if tile.gather_input.HasField("bridge")]
    return {
        "chips and phases with copies": any(program.chip for program in programs)
        and any(program.phase for program in programs)
        and any(tile.config.HasField("region") for tile in tiles),
        "a program of several segments": 0 < len(programs) < len({t.segment for t in tiles}),
        "a cut with several readers": any(names.count(name) > 2 for name in names),
        "a gather input across a cut": any(gather.bridge in cuts for gather in gathers),
        "a repeated bridge": graph_pb2.BRIDGE_DIRECTION_TO_DEVICE in repeated,
        "a divided bridge": graph_pb2.BRIDGE_DIRECTION_TO_HOST in repeated,
        "a middle piece": any(
            t.HasField("sums_input") and t.HasField("sums_output") for t in tiles
        ),
    }


def test_the_vectors_use_every_feature(artifacts):
    by_artifact = [
        artifact_features(artifact) | program_features(artifact.mapping.deployment)
        for artifact in artifacts
    ]
    by_tile = [tile_features(t, a.params) for a in artifacts for t in a.mapping.deployment.tiles]
    by_copy = [replication_features(t) for a in artifacts for t in a.mapping.deployment.tiles]
    for tables in (by_artifact, by_tile, by_copy):
        assert [name for name in tables[0] if not any(table[name] for table in tables)] == []
    assert list(FOLDER.glob("*/*.weights"))


def test_the_vectors_tell_the_ways_of_rounding_apart():
    (vector,) = (entry for entry in VECTORS if entry["name"] == "ties")
    artifact = maptools.load(FOLDER / vector["artifact"])
    inputs, deployment = frame(artifact, vector), artifact.mapping.deployment
    _, streams = maptools.Simulator(artifact).trace(inputs, tiles=True)
    config, bus = deployment.tiles[0].config, deployment.bridges[0].quant
    gains = [rescale.multiplier / 2**rescale.shift for rescale in config.tqc.rescales]
    rescaled = (streams["tile/0,0,0,0/sums"] + artifact.params[config.op.bias]) * gains
    for steps in (inputs["x"] / np.float32(bus.scales[0]), rescaled):
        halves = steps[(steps % 1 == 0.5) & (abs(steps) < bus.max)]
        assert {(bool(half < 0), half // 1 % 2) for half in halves} == {
            (is_negative, parity) for is_negative in (False, True) for parity in (0, 1)
        }


@pytest.mark.parametrize("name", ["unsigned", "unsigned_narrow"])
def test_the_unsigned_vectors_use_the_top_bit_everywhere(name):
    (vector,) = (entry for entry in VECTORS if entry["name"] == name)
    artifact = maptools.load(FOLDER / vector["artifact"])
    _, streams = maptools.Simulator(artifact).trace(frame(artifact, vector))
    half = 2 ** (artifact.mapping.deployment.precision.activation_bits - 1)
    using = {key.rpartition("/")[2] for key, values in streams.items() if values.max() >= half}
    assert using >= {"cast0", "gather", "output", *(str(b["id"]) for b in vector["bridges"])}


@pytest.mark.parametrize(
    ("name", "least", "most"),
    [("unsigned_cut", 2**7 - 1, 2**7), ("partial_sums", -(2**15) - 1, 2**16)],
)
def test_the_values_of_cuts_need_their_width(name, least, most):
    (vector,) = (entry for entry in VECTORS if entry["name"] == name)
    artifact = maptools.load(FOLDER / vector["artifact"])
    bridges = artifact.mapping.deployment.bridges
    cuts = [bridge_values(artifact, b) for b in vector["bridges"] if bridges[b["id"]].cut]
    assert cuts
    assert all(values.min() <= least and values.max() >= most for values in cuts)


@pytest.mark.parametrize("name", ["single_tile", "strips", "taps"])
def test_the_script_adds_what_is_missing_and_touches_nothing_else(tmp_path, name):
    folder = shutil.copytree(FOLDER, tmp_path / "vectors")
    manifest = json.loads((folder / "manifest.json").read_text())
    removed = next(entry for entry in manifest["vectors"] if entry["name"] == name)
    manifest["vectors"].remove(removed)
    shutil.rmtree(folder / removed["name"])
    (folder / "manifest.json").write_text(json.dumps(manifest))
    kept = {path: path.stat().st_ino for path in folder.glob("*/**/*")}

    add_missing(folder)

    manifest["vectors"].append(removed)
    assert json.loads((folder / "manifest.json").read_text()) == manifest
    assert maptools.find_problems(maptools.load(folder / removed["artifact"])) == []
    assert {path: path.stat().st_ino for path in kept} == kept


def test_the_runtimes_repeat_the_limits_and_the_version_rightly():
    header = (ROOT / "runtimes/cpp/src/size_limits.h").read_text()
    found = re.findall(r" k(\w+) = (\d+);", header)
    assert len(found) == header.count("constexpr") > 0
    for name, value in found:
        assert getattr(limits, re.sub(r"\B([A-Z])", r"_\1", name).upper()) == int(value)
    package = ROOT / "runtimes" / "typescript"
    assert json.loads((package / "package.json").read_text())["version"] == maptools.__version__
    assert f"VERSION {maptools.__version__} " in (ROOT / "runtimes/cpp/CMakeLists.txt").read_text()
    assert '"resolved"' not in (package / "package-lock.json").read_text()

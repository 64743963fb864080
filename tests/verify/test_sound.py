"""What verify accepts, and how it answers."""

import re
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest

import maptools
from maptools.core.artifact import Artifact
from maptools.core.errors import VerificationError
from maptools.core.params import ModelParams
from maptools.v1.mapping_pb2 import Mapping
from maptools.verify import check, find_problems
from tests.networks import EDGE_CASES, ROOT
from tests.onnx_models import Model
from tests.verify.subjects import INPUTS, compiled, in_programs, stripped


def codes(artifact, **options):
    return [found.code for found in find_problems(artifact, **options)]


@pytest.mark.parametrize("quantized", [False, True])
@pytest.mark.parametrize("keep", [(), ("chip",), ("summary",), ("chip", "provenance", "summary")])
def test_a_stripped_artifact_verifies_and_is_left_as_it_was(quantized, keep):
    artifact = stripped(compiled(quantized, streams_per_tile=2), keep)
    before = artifact.to_bytes()
    assert codes(artifact) == []
    assert artifact.to_bytes() == before


@pytest.mark.parametrize("path", EDGE_CASES, ids=lambda path: path.stem)
def test_edge_cases_verify_stripped(path):
    artifact = maptools.compile(
        path, xbar="40x6", place="reverse-s", route="xy", stop_after="deploy"
    )
    assert codes(stripped(artifact, ["summary"])) == []


def test_a_stripped_artifact_is_held_to_its_chip_and_figures():
    artifact = stripped(compiled(), ["chip", "summary"])
    artifact.mapping.summary.peak_load += 1
    assert codes(artifact) == ["wrong_figure"]
    artifact.mapping.chip.input_dilation = False
    assert codes(artifact) == ["chip_limit"]


def test_tiles_of_a_stripped_artifact_must_agree_on_their_inputs():
    artifact = stripped(compiled())
    runs = (run for tile in artifact.mapping.deployment.tiles for run in tile.config.xbar_icfg.runs)
    next(run for run in runs if run.offset).offset -= 1
    (first, *_) = find_problems(artifact)
    assert (first.code, first.field[:17]) == ("wrong_stream", "deployment.tiles[")


def test_a_foreign_layout_and_routing_verify_in_any_order_and_mirrored():
    artifact = compiled(stop_after="route")
    layout, routes = artifact.mapping.layout, artifact.mapping.routing.routes
    layout.mesh.width += 3
    ends = [end for route in routes for edge in route.edges for end in (edge.source, edge.target)]
    for position in [placement.physical for placement in layout.placements] + ends:
        position.x = layout.mesh.width - 1 - position.x
    for route in routes:
        route.virtual_channel += 2
        route.edges.reverse()
    layout.placements.reverse()
    routes.reverse()
    assert codes(artifact, figures=False) == []
    assert codes(artifact) == ["wrong_figure"] * 2
    np.testing.assert_allclose(
        *(
            next(iter(maptools.run(a, INPUTS).values()))
            for a in (maptools.compile(artifact), compiled())
        )
    )


def test_fields_of_a_later_release_are_ignored():
    artifact = compiled()
    artifact.mapping.deployment.tiles[0].config.MergeFromString(b"\xf8\x07\x01")  # field 127
    before = artifact.to_bytes()
    assert codes(artifact) == []
    assert artifact.to_bytes() == before


def test_an_empty_mapping_gets_problems():
    assert set(codes(Artifact(Mapping(), ModelParams()))) == {"format", "missing_stage"}


def test_an_error_lists_the_first_problems_and_counts_the_rest():
    artifact = compiled(stop_after="place")
    for _ in range(1000):
        artifact.mapping.layout.placements.append(artifact.mapping.layout.placements[0])
    assert len(find_problems(artifact)) == 100
    with pytest.raises(VerificationError, match="and at least 95 more") as refusal:
        check(artifact)
    assert str(refusal.value).count("twice") == 5


@pytest.mark.parametrize("part", ["pads", "input_dilation", "kernel_size", "input_size"])
@pytest.mark.parametrize("size", [2**16, 2**32 - 1])
def test_something_enormous_is_refused_without_allocating(part, size):
    artifact = stripped(compiled())
    for tile in artifact.mapping.deployment.tiles:
        sides = getattr(tile.config.op.conv, part)
        for side in sides.DESCRIPTOR.fields:
            setattr(sides, side.name, size)
    tracemalloc.start()
    try:
        found = codes(artifact)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert {"limit", "out_of_range"} & set(found)
    assert peak < 2**22


@pytest.mark.parametrize(
    ("op_type", "operands", "attributes"),
    [
        ("Mul", [np.float32(2)], {}),
        ("Clip", [np.float32(-np.inf), np.float32(1)], {}),
        ("MaxPool", [], {"kernel_shape": [3, 3], "pads": [1, 1, 1, 1]}),
        ("Relu", [], {}),
    ],
)
def test_an_operator_that_keeps_its_shape_is_no_view(tmp_path, op_type, operands, attributes):
    model = Model()
    middle = model.op(op_type, model.conv(model.input([1, 2, 4, 4]), 2, 2), *operands, **attributes)
    path = model.save(tmp_path / "m.onnx", model.conv(middle, 2, 2))
    artifact = maptools.compile(path, stop_after="dispatch")
    artifact.mapping.device_graph.operators[0].origins.remove(1)
    assert codes(artifact) == ["not_computed"]


def test_the_verifier_imports_nothing_heavy():
    heavy = "{'networkx', 'onnx', 'onnxruntime', 'numba'}"
    script = f"import sys, maptools.verify; print(sorted({heavy} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"


def test_the_verifier_derives_pixels_by_its_own_means():
    sources = "".join(path.read_text() for path in (ROOT / "maptools" / "verify").glob("*.py"))
    imports = "".join(re.findall(r"^ *(?:from|import) maptools\.core.*\n", sources, re.MULTILINE))
    assert "limits" in imports
    assert not re.findall(r"\b(?:regions|shapes|tile_inputs|timing)\b", imports)


def test_the_manual_lists_every_code():
    sources = "".join(path.read_text() for path in (ROOT / "maptools" / "verify").glob("*.py"))
    used = set(re.findall(r'problem\(\s*"(\w+)"', sources))
    page = (ROOT / "docs" / "verification.md").read_text().partition("## Codes")[2]
    assert used <= set(re.findall(r"`(\w+)`", page))
    assert set(re.findall(r"^\| `(\w+)`", page, re.MULTILINE)) <= used


@pytest.mark.parametrize("strip", [False, True], ids=["whole", "stripped"])
def test_verification_reports_progress_and_can_be_cancelled(strip):
    artifact, reports = stripped(compiled()) if strip else compiled(), []
    assert find_problems(artifact, progress=lambda *report: reports.append(report)) == []
    tasks, dones, totals = zip(*reports, strict=True)
    assert (set(tasks), set(totals)) == ({"check"}, {dones[-1]})
    assert list(dones) == sorted(dones)
    assert set(dones) == set(range(dones[-1] + 1))

    def cancel(task, done, total):
        if 0 < done < total:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        maptools.verify(artifact, progress=cancel)


def test_a_whole_artifact_is_left_as_it_was():
    for artifact in (compiled(True, replicated=True), in_programs()):
        before = artifact.to_bytes()
        assert find_problems(artifact) == []
        assert artifact.to_bytes() == before

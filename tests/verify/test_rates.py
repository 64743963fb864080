"""A stored rate is held to every part of the chip, since links can bind where there are copies."""

import pytest

import maptools
from maptools.v1.chip_pb2 import Timing
from maptools.verify import find_problems
from maptools.verify.rates import busy_times
from maptools.verify.survey import Survey
from maptools.verify.workload import workloads
from tests.replicated import compile_with_random_plan
from tests.sim.subjects import QUICK, every_step
from tests.verify.faults import assert_named
from tests.verify.subjects import compiled, stripped

NAMES = {
    "tile": "tile",
    "link": "the link",
    "merge_link": "the merge link",
    "send_port": "the local port out",
    "receive_port": "the local port into",
    "bridge": "bridge",
}


def with_timing(artifact, **timing):
    artifact.mapping.chip.timing.MergeFrom(Timing(**timing))
    return maptools.compile(artifact)


@pytest.mark.parametrize(
    ("timing", "kind"),
    [
        ({}, "tile"),
        ({"adc_samples_per_second": 1e6}, "tile"),
        ({"link_hertz": 1e5, "ideal_links": True}, "tile"),
        ({"link_hertz": 1e5}, "merge_link"),
        ({"link_hertz": 1e5, "link_bits": 4096}, "send_port"),
        ({"bridge_pixels_per_second": 100}, "bridge"),
    ],
)
def test_a_bound_just_above_what_the_busiest_part_allows_is_refused(timing, kind):
    artifact = with_timing(compiled(replicated=True), **timing)
    analysis = artifact.mapping.analysis
    assert analysis.bottleneck.HasField(kind)
    assert find_problems(stripped(artifact, ["chip", "analysis"])) == []
    analysis.bound_frames_per_second *= 1.000001
    analysis.bottleneck.busy_seconds /= 1.000001
    for subject in (artifact, stripped(artifact, ["chip", "analysis"])):
        assert_named(subject, "wrong_figure", [f"and {NAMES[kind]} ", "allows at most"])


def test_the_bound_is_that_of_the_stored_bottleneck():
    artifact = compiled(replicated=True)
    artifact.mapping.analysis.bottleneck.busy_seconds *= 2
    assert_named(artifact, "wrong_figure", ["bound_frames_per_second", "its bottleneck works"])


@pytest.mark.parametrize("seed", range(3))
def test_the_verifier_and_the_analysis_agree_on_each_kind_of_part(seed, tmp_path):
    path = every_step(tmp_path / "model.onnx", batch=seed + 1)
    chip = {"timing": {"link_bits": 13, "bridge_pixels_per_second": 1e6}}
    mapping = compile_with_random_plan(path, seed, chip=chip, xbar="40x12", **QUICK).mapping
    times = busy_times(workloads(mapping, Survey(mapping.ctg, mapping.layout, mapping.routing))[0])
    stored = {use.WhichOneof("resource"): use.busy_seconds for use in mapping.analysis.busiest}
    derived = {kind: max(times[kind].values()) for kind in NAMES}
    assert derived == pytest.approx(stored, rel=1e-12, abs=0)

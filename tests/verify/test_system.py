"""No figure of the programs, of their join or of the system can be changed unnoticed."""

import pytest

import maptools
from maptools.analysis import stage
from maptools.core.artifact import Artifact
from maptools.core.errors import LimitError
from maptools.v1.system_pb2 import SYSTEM_PART_BUS
from maptools.verify import find_problems
from tests.verify.subjects import compiled, in_programs, stripped

KEPT = "chip", "analysis", "summary"


def numbers(message, path=()):
    """Yield the path of each number in a message, also if it is 0. Of a list, take both ends."""
    for field in message.DESCRIPTOR.fields:
        value = getattr(message, field.name)
        entries = [((field.name,), value)]
        if field.is_repeated:
            entries = [((field.name, at), value[at]) for at in {0, len(value) - 1} if value]
        for steps, entry in entries:
            if not field.message_type and not isinstance(entry, str):
                yield *path, *steps
            elif field.message_type and (field.is_repeated or message.HasField(field.name)):
                yield from numbers(entry, (*path, *steps))


def raised(artifact, path):
    artifact = artifact.copy()
    owner, (*steps, last) = artifact.mapping.analysis, path
    for step in steps:
        owner = owner[step] if isinstance(step, int) else getattr(owner, step)
    old = owner[last] if isinstance(last, int) else getattr(owner, last)
    new = (
        not old if isinstance(old, bool) else old * 1.01 or 1e-6 if type(old) is float else old + 1
    )
    owner.__setitem__(last, new) if isinstance(last, int) else setattr(owner, last, new)
    return artifact


def unnoticed(artifact, paths):
    return [path for path in paths if not find_problems(raised(artifact, path), figures=False)]


@pytest.mark.parametrize(
    "subject",
    [
        in_programs,
        lambda: stripped(in_programs(), KEPT),
        lambda: compiled(mesh="3x3", chips="auto"),
        compiled,
    ],
    ids=["phases", "stripped", "chips", "one program"],
)
def test_each_figure_of_the_system_is_counted(subject):
    artifact = subject()
    paths = list(numbers(artifact.mapping.analysis.system, ("system",)))
    assert len(paths) > 25
    assert unnoticed(artifact, paths) == []


def test_each_joined_figure_is_counted():
    artifact = in_programs()
    paths = [p for p in numbers(artifact.mapping.analysis) if p[0] not in ("system", "programs")]
    assert unnoticed(artifact, paths) == []


@pytest.mark.parametrize(
    "path",
    [
        ("bound_frames_per_second",),
        ("energy_joules", "adcs"),
        ("mesh_area_mm2",),
        ("busiest", 0, "program"),
        ("layers", 0, "area_mm2"),
        ("tiles", 1, "busy_share"),
    ],
    ids=str,
)
def test_a_programs_figures_are_checked_as_if_it_were_alone(path):
    first = find_problems(raised(in_programs(), ("programs", 3, *path)))[0]
    assert first.field.startswith("analysis.programs[3].")
    assert first.message.startswith("in program 3, ")


def test_a_deadlock_names_its_tile_among_all():
    artifact = stripped(in_programs())
    tiles = artifact.mapping.deployment.tiles
    tiles[-1].buffers.window = 0
    first = find_problems(artifact)[0]
    assert (first.code, first.field) == ("deadlock", f"deployment.tiles[{len(tiles) - 1}].buffers")


@pytest.mark.parametrize(
    "key",
    [
        "host.macs_per_second",
        "host.values_per_second",
        "host.bus_bytes_per_second",
        "host.bus_latency_seconds",
        "chip_links.bytes_per_second",
        "chip_links.latency_seconds",
        "chip_links.joules_per_bit",
        "writing.row_seconds",
        "writing.cell_joules",
    ],
)
def test_the_system_follows_the_chip(key):
    # The host's Conv gives it multiply-adds.
    artifact = in_programs(host=compiled().mapping.origin_graph.operators[0].name)
    table, name = key.split(".")
    values = getattr(artifact.mapping.chip, table)
    setattr(values, name, 2 * getattr(values, name))
    assert find_problems(artifact)[0].field.startswith("analysis.system.")
    assert find_problems(maptools.compile(in_programs(), set={key: getattr(values, name)})) == []


@pytest.mark.parametrize(
    "change", [{"writing.tiles_at_once": 1}, {"precision.cell_bits": 2}], ids=str
)
def test_other_ways_to_write_are_counted(change):
    plain, other = in_programs(), maptools.compile(in_programs(), set=change)
    other.mapping.analysis.system.CopyFrom(plain.mapping.analysis.system)
    assert find_problems(other)[0].field.startswith("analysis.system.")


def test_a_program_that_was_not_simulated_leaves_the_whole_without_a_rate(monkeypatch):
    simulate = stage._simulate

    def refuse_one(work, *rest):
        if work.program == 1:
            raise LimitError("too many events")
        return simulate(work, *rest)

    monkeypatch.setattr(stage, "_simulate", refuse_one)
    artifact = maptools.compile(in_programs(), start_at="analyze")
    assert not artifact.mapping.analysis.simulated
    assert find_problems(stripped(artifact, KEPT)) == []
    paths = [("simulated",), ("frames_per_second",), ("system", "frames_per_second")]
    assert unnoticed(artifact, paths) == []


def test_a_span_may_not_go_missing():
    artifact = in_programs()
    timeline = artifact.mapping.analysis.system.timeline
    timeline.remove(next(span for span in timeline if span.part == SYSTEM_PART_BUS))
    assert find_problems(artifact)[0].field.startswith("analysis.system.timeline")
    del timeline[:]
    assert find_problems(artifact)[0].field == "analysis.system.timeline"


def test_without_the_chip_the_headline_must_follow_from_the_phases():
    artifact = stripped(in_programs(), ["analysis"])
    paths = [("system", name) for name in ("frames_per_second", "latency_seconds", "limit")]
    assert unnoticed(artifact, paths) == []


@pytest.mark.parametrize(
    "name", ["system_frames_per_second", "system_latency_seconds", "system_energy_joules_per_frame"]
)
def test_the_summary_repeats_the_system(name):
    artifact = in_programs()
    setattr(artifact.mapping.summary, name, 2 * getattr(artifact.mapping.summary, name))
    assert find_problems(artifact)[0].field == f"summary.{name}"


def test_only_one_program_may_lack_the_system():
    def older(artifact: Artifact):
        artifact.mapping.analysis.ClearField("system")
        for table in ("host", "chip_links", "writing"):
            artifact.mapping.chip.ClearField(table)
        return [found.field for found in find_problems(artifact, figures=False)]

    assert older(compiled()) == []
    assert older(in_programs()) == ["analysis.system"]

"""Each figure of the analysis is derived again, or held between bounds."""

import pytest

import maptools
from maptools.pipeline.summary import summarize
from maptools.verify import find_problems
from tests.verify.faults import assert_named
from tests.verify.subjects import compiled, stripped

both_kinds = pytest.mark.parametrize("replicated", [False, True], ids=["plain", "replicated"])


def scale(artifact, suffixes, factor):
    """Scale every figure with such a name, so that all totals still add up."""

    def visit(message, is_inside):
        for field, value in message.ListFields():
            matches = is_inside or field.name.endswith(suffixes)
            if field.message_type:
                for inner in value if field.is_repeated else [value]:
                    visit(inner, matches)
            elif matches and field.is_repeated:
                value[:] = [one * factor for one in value]
            elif matches:
                setattr(message, field.name, value * factor)

    visit(artifact.mapping.analysis, False)
    artifact.mapping.summary.CopyFrom(summarize(artifact.mapping))


def assert_named_also_stripped(artifact, words):
    for subject in (artifact, stripped(artifact, ["chip", "analysis"])):
        assert_named(subject, "wrong_figure", words)


ENERGY = "energy_joules", "joules_per_frame"
TIMES = "latency_seconds", "start_seconds", "end_seconds"


@both_kinds
@pytest.mark.parametrize(
    ("suffixes", "factor", "words"),
    [
        (ENERGY, 0.99, ["tiles[0].energy_joules_per_frame", "the tiles and the chip give"]),
        (ENERGY, 1.01, ["tiles[0].energy_joules_per_frame"]),
        (("mm2",), 0.99, ["areas_mm2.crossbars"]),
        (("mesh_area_mm2",), 0.99, ["mesh_area_mm2"]),
        (("latency_seconds",), 0.99, ["segment 0", "its last output leaves"]),
        (("latency_seconds",), 1.01, ["its segment begins"]),
        (TIMES, 0.5, ["cannot work from"]),
        (TIMES, 1000, ["latency_seconds", "one at a time"]),
        (("busy_share",), 0.99, ["tiles[0].busy_share"]),
        (("frames_per_second", "busy_share"), 0.5, ["bound_frames_per_second"]),
    ],
)
def test_figures_that_are_scaled_alike_are_named(replicated, suffixes, factor, words):
    artifact = compiled(replicated=replicated)
    scale(artifact, suffixes, factor)
    assert_named_also_stripped(artifact, words)


@both_kinds
def test_a_timeline_that_skips_the_wait_for_inputs_is_named(replicated):
    artifact = compiled(replicated=replicated)
    analysis, tiles = artifact.mapping.analysis, artifact.mapping.deployment.tiles
    gain = analysis.segment_latency_seconds[1] / 50
    for tile, figures in zip(tiles, analysis.tiles, strict=True):
        if tile.id.layer == tiles[-1].id.layer:
            figures.start_seconds -= gain
            figures.end_seconds -= gain
    analysis.layers[-1].start_seconds -= gain
    analysis.layers[-1].end_seconds -= gain
    analysis.segment_latency_seconds[1] -= gain
    analysis.latency_seconds -= gain
    assert_named_also_stripped(artifact, ["before its last pixel"])


def test_a_rate_that_the_tiles_shares_do_not_follow_is_named():
    artifact = compiled()
    artifact.mapping.analysis.frames_per_second /= 2
    assert_named_also_stripped(artifact, ["busy_share"])


@pytest.mark.parametrize(
    ("part", "key", "factor"),
    [
        *(("costs", key, 1.01) for key in ("cell_read_joules", "cell_area_mm2", "dac_joules")),
        *(("costs", key, 1.01) for key in ("dac_area_mm2", "buffer_joules_per_bit")),
        *(("costs", key, 1.01) for key in ("buffer_mm2_per_bit", "router_joules_per_bit")),
        ("costs", "router_area_mm2", 1.01),
        ("precision", "adc_bits", 2),
        ("precision", "cell_bits", 0.5),
        ("timing", "array_read_seconds", 0.99),
        # Neither makes a link the bottleneck.
        ("timing", "link_hertz", 0.99),
        ("timing", "link_bits", 2),
    ],
)
def test_an_analysis_of_another_chip_is_named(part, key, factor):
    artifact = compiled()
    table = getattr(artifact.mapping.chip, part)
    setattr(table, key, type(getattr(table, key))(getattr(table, key) * factor))
    assert_named_also_stripped(artifact, ["analysis"])
    assert find_problems(maptools.compile(artifact)) == []


@pytest.mark.parametrize("adc_bits", [2, 5, 8, 13])
@pytest.mark.parametrize("costs", [{8: 1e-12}, {4: 0, 9: 2e-12}, {4: 3e-12, 6: 2e-12, 9: 4e-12}])
def test_the_cost_of_an_adc_of_any_width_is_derived(adc_bits, costs):
    artifact = compiled()
    chip = artifact.mapping.chip
    chip.precision.adc_bits = adc_bits
    del chip.costs.adcs[:]
    for bits, joules in costs.items():
        chip.costs.adcs.add(bits=bits, joules_per_conversion=joules, area_mm2=joules * 1e9)
    assert find_problems(maptools.compile(artifact)) == []


def test_the_busiest_parts_are_the_right_ones():
    artifact = compiled(replicated=True)
    busiest = artifact.mapping.analysis.busiest
    link = next(use for use in busiest if use.HasField("link"))
    link.layers[:] = [5]
    assert_named(artifact, "wrong_figure", ["the link from", "works for layers"])
    link.link.CopyFrom(next(use for use in busiest if use.HasField("merge_link")).merge_link)
    assert_named(artifact, "wrong_figure", ["not the busiest of its kind"])
    busiest.remove(link)
    assert_named(artifact, "wrong_figure", ["must list one each"])


def test_a_layer_has_the_figures_of_its_tiles():
    artifact = compiled()
    artifact.mapping.analysis.layers[2].energy_joules_per_frame *= 2
    assert_named(artifact, "wrong_figure", ["layers[2].energy_joules_per_frame"])


def test_a_shortfall_needs_a_limit():
    artifact = compiled()
    artifact.mapping.analysis.shortfalls.add(buffer="BUFFER_KIND_POOL", needed=9, available=8)
    assert_named(artifact, "wrong_figure", ["exceeds no limit"])

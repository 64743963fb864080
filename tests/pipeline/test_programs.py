"""Several chips and phases: the same results, and the fewest programs."""

import os
from collections import Counter

import numpy as np
import onnx
import pytest

import maptools
from maptools.core.errors import FitError, OptionError
from maptools.sim import Simulator
from tests.analysis.small_chips import chain
from tests.networks import DIGITS, EDGE_CASES, NETWORKS, network
from tests.onnx_models import reference
from tests.pipeline.test_models import compile_and_compare
from tests.random_graphs import random_chip, random_model
from tests.sim.subjects import QUICK, digits, digits_test_set, same

RANDOM_CASES = int(os.environ.get("MAPTOOLS_RANDOM_CASES", "120")) // 3
MODEL = DIGITS / "digits.onnx"


@pytest.fixture(scope="module")
def one_chip():
    return digits(quantize=8, xbar="50x20")


def loads(artifact):
    return list(Counter(tile.program for tile in artifact.mapping.ctg.tiles).values())


@pytest.mark.parametrize(
    ("keys", "chips", "phases"),
    [
        ({"mesh": "3x3", "chips": "auto"}, 4, 1),
        ({"mesh": "3x3", "chips": 9}, 4, 1),
        ({"mesh": "2x3", "reprogram": True}, 1, 6),
        ({"mesh": "2x1", "reprogram": True, "chips": 2, "batch": 3}, 2, 8),
        ({"mesh": "4x4", "chips": 5, "replicate": True}, 4, 1),
        ({"mesh": "5x5", "reprogram": True, "replicate": True}, 1, 2),
    ],
    ids=str,
)
def test_digits_gives_the_same_integers_in_any_programs(one_chip, keys, chips, phases):
    artifact, x = digits(quantize=8, xbar="50x20", **keys), digits_test_set()[0][:30]
    assert (artifact.summary.chips, artifact.summary.phases) == (chips, phases)
    assert same(maptools.run(artifact, x), maptools.run(one_chip, x))
    assert artifact.summary.integer_snr_db == one_chip.summary.integer_snr_db
    assert artifact.summary.adc_snr_db > 30
    assert maptools.verify(artifact, against=MODEL).passed


def test_a_model_that_fits_one_chip_needs_no_feature(one_chip):
    keys = {"mesh": "6x6", "chips": 3, "reprogram": True, "batch": 8}
    artifact = digits(quantize=8, xbar="50x20", **keys)
    assert artifact.mapping.required_features == ["quantized"]
    assert artifact.mapping.deployment == one_chip.mapping.deployment
    assert artifact.summary == one_chip.summary


@pytest.mark.parametrize("path", EDGE_CASES, ids=lambda path: path.stem)
def test_edge_cases_in_phases(path):
    artifact = compile_and_compare(path, xbar="13x3", mesh="4x2", reprogram=True, **QUICK)
    assert max(loads(artifact), default=0) <= 8


@pytest.mark.parametrize("seed", range(RANDOM_CASES))
def test_random_graphs_give_the_same_results_in_any_programs(tmp_path, seed):
    onnx.save(random_model(seed, odd=seed % 4 == 3), path := tmp_path / "random.onnx")
    rng, options = np.random.default_rng(seed), {"chip": random_chip(seed), **QUICK}
    options["fc"] = ["host", "device"][seed % 2]
    keys = [{"chips": "auto"}, {"reprogram": True}, {"chips": 2, "reprogram": True}][seed % 3]
    keys |= {"mesh": rng.integers(2, 6, 2).tolist(), "replicate": seed % 5 == 0}
    compile_and_compare(path, **options, **keys)
    options |= {"quantize": 8, "random_calibration": True}
    options["set"] = {"precision.unsigned_activations": bool(rng.integers(2))}
    cut, whole = maptools.compile(path, **options, **keys), maptools.compile(path, **options)
    inputs = reference(path)[0]
    np.testing.assert_equal(maptools.run(cut, inputs), maptools.run(whole, inputs))


@pytest.mark.parametrize("seed", range(4))
def test_programs_fit_between_a_chips_faults(seed):
    places = np.random.default_rng(seed).choice(16, 5, replace=False)
    chip = {"mesh": "4x4", "dead_tiles": [divmod(int(place), 4) for place in places]}
    artifact = compile_and_compare(MODEL, xbar="50x20", chip=chip, chips="auto", effort="low")
    assert 3 <= len(loads(artifact)) <= 8


def test_two_programs_draw_other_noise_at_one_position(tmp_path):
    model, x = chain(8)
    weights = model.random(8, 8, 1, 1)
    path = model.save(tmp_path / "m.onnx", *(model.op("Conv", x, weights * 1) for _ in range(2)))
    for keys in ({"chips": 2}, {"reprogram": True}):
        keys |= {"mesh": "1x1", "quantize": 8, "random_calibration": True}
        artifact = maptools.compile(path, **keys, set={"analog.programming_noise": 0.1})
        for analog in (False, True):
            trace = Simulator(artifact, analog).trace(reference(path)[0])[1]
            assert np.array_equal(trace["tile/0,0,0,0/sums"], trace["tile/1,0,0,0/sums"]) != analog


def test_stuck_cells_stay_with_their_chip_through_its_phases(tmp_path):
    model, x = chain(8)
    weights = model.random(8, 8, 1, 1)
    path = model.save(
        tmp_path / "m.onnx", model.op("Conv", x, weights), model.op("Conv", x, weights[:5])
    )
    for keys in ({"chips": 2}, {"reprogram": True}):
        keys |= {"mesh": "1x1", "quantize": 8, "random_calibration": True}
        faults = {"analog.stuck_at_zero": 0.3, "precision.adc_bits": 24}
        simulator = Simulator(maptools.compile(path, **keys, set=faults), True)
        trace = simulator.trace(reference(path)[0])[1]
        wide, narrow = (trace[f"tile/{layer},0,0,0/sums"] for layer in (0, 1))
        assert np.array_equal(wide[..., :5], narrow) == ("reprogram" in keys)


def test_a_rate_that_one_copy_reaches_in_phases_takes_no_more_tiles():
    keys = {"xbar": "50x20", "mesh": "5x5", "reprogram": True}
    plain = digits(**keys).summary
    assert digits(**keys, fps=0.9 * plain.frames_per_second).summary.tiles == plain.tiles
    with pytest.raises(FitError, match=r"most that was found .* each of 2 phases was planned"):
        digits(**keys, fps=10 * plain.frames_per_second)


def test_copies_that_must_be_written_for_few_frames_get_a_warning():
    artifact = digits(xbar="50x20", mesh="5x5", reprogram=True, replicate=True)
    assert [each.code for each in artifact.mapping.warnings] == ["copies_cost_writing"]
    assert not maptools.compile(artifact, batch=1000).mapping.warnings


def test_resuming_on_a_chip_without_a_mesh_says_so():
    with pytest.raises(OptionError, match="need the size of a chip"):
        maptools.compile(digits(xbar="50x20", mesh="3x3", chips="auto"), chip="basic")


def test_on_a_chip_with_faults_a_refusal_offers_only_a_least_number():
    with pytest.raises(FitError, match='on at least 2 chips with chips="auto", or in at least 2'):
        digits(xbar="50x20", mesh="5x4", set={"dead_tiles": [[4, 0]]})


def test_a_refusal_offers_the_chips_or_phases_that_it_takes():
    with pytest.raises(FitError, match=r"on 4 chips with chips=4, or in 4 phases with `reprogram`"):
        digits(xbar="50x20", mesh="3x3")
    with pytest.raises(FitError, match=r"3 chips of 9 cannot .* chips=4, or in 2 phases"):
        digits(xbar="50x20", mesh="3x3", chips=3)


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"chips": 2, "mesh": None}, "need the size of a chip"),
        ({"chips": 0}, "from 1 to"),
        ({"chips": "many"}, "a number or auto"),
        ({"chips": "auto", "reprogram": True}, "give the number of chips"),
        ({"batch": 2}, "no use without"),
        ({"reprogram": True, "batch": 0}, "from 1 to"),
    ],
)
def test_options_that_make_no_sense_are_refused(keys, said):
    with pytest.raises(OptionError, match=said):
        digits(**{"mesh": "3x3"} | keys)


def test_spare_tiles_and_chips_raise_the_rate():
    keys = {"xbar": "144x32", "mesh": "3x3"}
    rates = [digits(**keys, chips=n, replicate=True).summary.frames_per_second for n in (2, 3, 6)]
    assert digits(**keys, chips=2).summary.frames_per_second < rates[0] < rates[1] < rates[2]
    asked = digits(**keys, chips="auto", fps=0.99 * rates[1]).summary
    assert (asked.chips, asked.frames_per_second) == (3, rates[1])
    with pytest.raises(FitError, match=r"takes at least .* in 3 programs"):
        digits(**keys, chips=2, fps=0.99 * rates[1])
    with pytest.raises(FitError, match="must all be on one chip"):
        digits(**keys, chips="auto", fps=1e6)


def test_a_target_rate_holds_over_all_phases():
    keys = {"xbar": "50x20", "mesh": "5x5", "reprogram": True}
    slow, fast = digits(**keys).summary, digits(**keys, fps=5500).summary
    assert slow.frames_per_second < 5500 <= fast.frames_per_second
    assert slow.phases == fast.phases == 2


def test_resuming_gives_the_same_bytes_and_can_undo_the_cuts(one_chip):
    keys = {"mesh": "2x3", "reprogram": True}
    data = {"calibration": dict(np.load(DIGITS / "calibration.npz"))}
    whole = digits(quantize=8, xbar="50x20", **keys)
    for stage in ("partition", "tile", "route"):
        partial = digits(quantize=8, xbar="50x20", **keys, stop_after=stage)
        assert maptools.compile(partial, **data) == whole
    assert maptools.compile(one_chip, **keys, **data) == whole
    undone = maptools.compile(whole, mesh="6x6", reprogram=False, **data)
    assert undone.mapping.deployment == one_chip.mapping.deployment
    # The batch and the system change only figures, so they need no calibration data.
    batched = maptools.compile(whole, batch=16, set={"writing.row_seconds": 1e-6})
    assert batched.mapping.deployment.batch == 16


def test_the_names_of_cuts_avoid_the_models(tmp_path):
    model, y = chain(4, 4, 4)
    proto = onnx.load(model.save(tmp_path / "m.onnx", y))
    proto.graph.input[0].name = proto.graph.node[0].input[0] = "cut/0/0"
    onnx.save(proto, tmp_path / "m.onnx")
    artifact = compile_and_compare(tmp_path / "m.onnx", mesh="1x1", chips=2)
    names = {bridge.view.tensor.name for bridge in artifact.mapping.ctg.bridges if bridge.cut}
    assert names == {"cut//0/0"}


def test_a_sweep_varies_chips_and_phases(tmp_path):
    keys = {"models": [MODEL], "xbar": "50x20", "mesh": "3x3", **QUICK}
    rows = maptools.sweep(tmp_path / "a.csv", **keys, chips=[2, "auto"], jobs=1)
    assert [(row["status"], row["chips_used"]) for row in rows] == [("failed", None), ("ok", 4)]
    slow, fast = maptools.sweep(tmp_path / "b.csv", **keys, reprogram=True, batch=[1, 64], jobs=1)
    assert (slow["phases"], slow["best"], fast["best"]) == (4, False, True)
    # In release 1.0 this key was the plural of `chip`.
    [row] = maptools.sweep(tmp_path / "c.csv", models=[MODEL], chips=["basic"], jobs=1)
    assert row["chip"] == "basic"


@pytest.mark.slow
@pytest.mark.parametrize("name", NETWORKS)
def test_networks_in_phases(name):
    artifact = compile_and_compare(network(name), mesh="8x8", reprogram=True, **QUICK)
    assert artifact.summary.phases <= artifact.summary.tiles // 48 + 1


@pytest.mark.slow
def test_resnet50_on_chips_of_64_tiles():
    keys = {"mesh": "8x8", "effort": "low"}
    assert maptools.compile(network("resnet50"), **keys, chips="auto").summary.chips == 4
    artifact = compile_and_compare(network("resnet50"), **keys, chips=8, replicate=True)
    assert artifact.summary.frames_per_second > 4000

import numpy as np
import pytest

from maptools.core.errors import ArtifactError
from maptools.sim import Simulator, evaluate, run
from tests.onnx_models import Model, reference
from tests.sim import plain
from tests.sim.subjects import (
    column_sums,
    compiled,
    digits,
    digits_test_set,
    same,
    square_crossbar,
    with_adcs,
    with_errors,
)
from tests.verify import subjects

ALL_ERRORS = {
    "programming_noise": 0.02,
    "read_noise": 0.02,
    "stuck_at_zero": 0.01,
    "stuck_at_max": 0.01,
}


@pytest.mark.parametrize(
    ("bits", "adc_bits", "step", "keys"),
    [
        (8, 6, None, {"adc_range": "tile"}),
        (8, 6, None, {"adc_range": "column"}),
        (8, 5, 2, {"adc_range": "tile"}),
        (4, 3, None, {}),
        (8, 6, None, {"unsigned_activations": True}),
        (4, 3, None, {"unsigned_activations": True}),
        (8, 9, 1, {"adc_range": "tile"}),
    ],
)
def test_each_tile_matches_plain_bit_planes_and_adcs(model, inputs, bits, adc_bits, step, keys):
    artifact = compiled(model, bits, xbar="32x4", chip=with_adcs(adc_bits, **keys))
    deployment = artifact.mapping.deployment
    for tile in deployment.tiles:
        tile.adc_step = step or tile.adc_step
    outputs, trace = Simulator(artifact, analog=True).trace(inputs)
    for tile in deployment.tiles:
        key = f"tile/{tile.id.layer},{tile.id.cluster},{tile.id.block},{tile.id.index}"
        casts, sums = [trace[f"{key}/cast0"][2].tolist()], trace[f"{key}/sums"][2]
        for y, x in [(0, 0), (2, 1), (len(sums) - 1, 2)]:
            expected = plain.analog_sums(tile, casts, deployment.precision, artifact.params, y, x)
            assert sums[y, x].tolist() == expected
    assert not same(outputs, run(artifact, inputs))


def test_each_column_of_a_pack_has_its_own_step():
    artifact = subjects.compiled(quantized=True, replicated=True)
    tile = artifact.mapping.deployment.tiles[0]
    channels = tile.config.xbar_num_ochan
    artifact.mapping.deployment.precision.adc_bits = 20
    tile.adc_column_steps[:] = [1] * channels + [64] * channels
    found, exact = (
        Simulator(artifact, analog=analog).trace(subjects.INPUTS)[1]["tile/0,0,0,0/sums"]
        for analog in (True, False)
    )
    assert np.array_equal(found[:, :, ::2], exact[:, :, ::2])
    assert (exact[:, :, 1::2] % 64).any()
    assert not (found[:, :, 1::2] % 64).any()


@pytest.mark.parametrize("adc_bits", [12, 32])
def test_a_wide_adc_gives_the_integer_result(model, inputs, adc_bits):
    artifact = compiled(model, 8, xbar="16x4", chip=with_adcs(adc_bits))
    assert {tile.adc_step for tile in artifact.mapping.deployment.tiles} == {1}
    assert same(run(artifact, inputs, analog=True), run(artifact, inputs))
    # So does the whole path of bit planes, which any error turns on.
    faint = with_errors(artifact, programming_noise=1e-9, read_noise=1e-9)
    assert same(run(faint, inputs, analog=True), run(artifact, inputs))


@pytest.mark.parametrize("error", ALL_ERRORS)
def test_each_error_is_seeded_and_touches_only_analog_runs(quantized, inputs, error):
    noisy = with_errors(quantized, **{error: 0.05})
    result = run(noisy, inputs, analog=True)
    assert same(result, run(noisy, inputs, analog=True))
    assert not same(result, run(quantized, inputs, analog=True))
    assert not same(result, run(with_errors(noisy, seed=1), inputs, analog=True))
    assert same(run(noisy, inputs), run(quantized, inputs))


def test_a_frames_result_does_not_depend_on_its_batch(quantized, model):
    simulator = Simulator(with_errors(quantized, **ALL_ERRORS), analog=True)
    x = reference(model, batch=70)[0]["x"]
    x[5] = 0
    together = simulator.run(x)
    for part in (slice(5, 6), slice(69, 70), slice(3, 40)):
        assert same(simulator.run(x[part]), {name: y[part] for name, y in together.items()})


@pytest.fixture(scope="module")
def square(tmp_path_factory):
    return square_crossbar(tmp_path_factory.mktemp("square") / "m.onnx")


def test_cell_errors_have_the_stated_sizes(square):
    one_row_at_a_time = np.eye(128)
    cells = column_sums(square, one_row_at_a_time)
    written = column_sums(square, one_row_at_a_time, programming_noise=0.1)
    assert (written - cells).std() == pytest.approx(12.7, rel=0.03)
    stuck = column_sums(square, one_row_at_a_time, stuck_at_zero=0.1, stuck_at_max=0.2)[1:]
    shares = [(stuck == value).mean() for value in (0, 127, -127, cells[1:])]
    assert shares == pytest.approx([0.1, 0.1, 0.1, 0.7], abs=0.015)


def test_read_noise_grows_with_the_rows_driven_and_is_new_on_each_read(square):
    x = np.zeros((128, 128))
    x[:36] = 5  # planes 0 and 2
    noise = column_sums(square, x, read_noise=0.1) - column_sums(square, x)
    assert noise.std(axis=0).mean() == pytest.approx(12.7 * 6 * 17**0.5, rel=0.03)
    written = column_sums(square, x, programming_noise=0.1)
    assert not written.std(axis=0).any()


@pytest.mark.parametrize("adc_bits", [2, 4, 8])
def test_an_identity_conv_stays_exact_behind_any_adc(tmp_path, adc_bits):
    m = Model()
    y = m.conv(m.input([1, 2, 6, 6]), 2, 4)
    path = m.save(tmp_path / "m.onnx", y, m.op("MaxPool", y, kernel_shape=[1, 2]))
    artifact = compiled(path, 8, chip=with_adcs(adc_bits))
    assert artifact.mapping.deployment.tiles[1].config.op.conv.identity
    whole, pooled = run(artifact, reference(path)[0], analog=True).values()
    assert np.array_equal(pooled, np.maximum(whole[..., 1:], whole[..., :-1]))


def test_analog_needs_a_quantized_and_calibrated_artifact(model, exact, inputs):
    with pytest.raises(ArtifactError, match="quantize=BITS"):
        run(exact, inputs, analog=True)
    with pytest.raises(ArtifactError, match="calibrate stage"):
        run(compiled(model, 8, stop_after="deploy"), inputs, analog=True)


@pytest.mark.parametrize("xbar", ["1152x256", "64x16"])
def test_digits_keeps_its_accuracy_with_8_bit_adcs(xbar):
    artifact = digits(quantize=8, xbar=xbar)
    assert evaluate(artifact, *digits_test_set()).top1 >= 0.983
    assert evaluate(artifact, *digits_test_set(), analog=True).top1 >= 0.978

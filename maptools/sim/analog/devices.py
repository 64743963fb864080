"""Memory technologies: the statistics of a cell's conductance, in shares of the highest.

The coefficients are fits to measured devices, as aihwkit 1.1.0 and CrossSim 3.2 give them.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.polynomial.polynomial import polyval

from maptools.core.tensors import Array
from maptools.v1.array_pb2 import DEVICE_MODEL_IDEAL, DeviceModel, MemoryDevice

# Gives a new standard normal value for each cell, for the purpose with this number.
Normals = Callable[[int], Array]
PROGRAMMING, DRIFT, FLICKER = range(3)

_DAY = 86_400.0
_LEAST_SHARE = 1e-7


class _Drift(NamedTuple):
    """G(t) = G(t0) (t / t0)^-nu, and 1/f noise that grows with the root of log(t / read time)."""

    t0_seconds: float
    read_seconds: float
    # Of the target: the mean and the deviation of nu.
    exponent: Callable[[Array], tuple[Array, Array]]
    # Of the programmed conductance: the relative strength of the noise.
    flicker: Callable[[Array], Array]


class Technology(NamedTuple):
    siemens: float
    # Of the target and the age: the deviation of the programming error.
    error: Callable[[Array, float], Array]
    drift: _Drift | None = None
    # The age beyond which the model does not change.
    oldest_seconds: float = 0.0


def _log_line(g: Array, intercept: float, slope: float, least: float, most: float) -> Array:
    line: Array = np.clip(intercept + slope * np.log(np.maximum(g, _LEAST_SHARE)), least, most)
    return line


def _polynomial(g: Array, *coefficients: float) -> Array:
    values: Array = polyval(g, np.array(coefficients, g.dtype))
    return values


# Nandakumar et al., ICECS 2019, and Joshi et al., Nature Communications 2020.
_PCM = Technology(
    25e-6,
    lambda g, age: _polynomial(g, 0.26348, 1.9650, -1.1731) / 25,
    _Drift(
        20,
        250e-9,
        lambda g: (
            _log_line(g, 0.0244, -0.0155, 0.049, 0.1),
            _log_line(g, -0.0059, -0.0125, 0.008, 0.045),
        ),
        lambda g: np.minimum(0.0088 / np.maximum(g, _LEAST_SHARE) ** 0.65, 0.2),
    ),
    math.inf,
)


def _hermes_exponent(g: Array) -> tuple[Array, Array]:
    low = _log_line(g, -0.0182, -0.0387, 0.072, 0.13), _log_line(g, -0.0057, -0.0117, 0.0091, 0.04)
    high = _polynomial(g, 0.0736, -0.0126, -0.0436), _polynomial(g, 0.0073, 0.0093, -0.0118)
    return np.where(g < 0.0945, low[0], high[0]), np.where(g < 0.3055, low[1], high[1])


def _hermes_flicker(g: Array) -> Array:
    low = _log_line(g, -0.0069, -0.0117, 0.015, 0.04)
    return np.where(g < 0.16, low, _polynomial(g, 0.0123, 0.0211, -0.028, 0.0069))


# Le Gallo et al., Nature Electronics 2023, with two devices in a cell.
_PCM_HERMES = Technology(
    20.7e-6,
    lambda g, age: _polynomial(g, 0.16603222, 4.71806468, -8.48101252, 4.68961419) / 20.7,
    _Drift(300, 512e-9, _hermes_exponent, _hermes_flicker),
    math.inf,
)

# Wan et al., Nature 2022: the error in microsiemens, by the age at which it was measured.
_RRAM_ERRORS = {
    1.0: (0.348, 16.03, -43.853, 45.393, -16.815),
    _DAY: (0.701, 22.086, -50.773, 47.095, -16.458),
    2 * _DAY: (0.782, 20.274, -43.507, 37.062, -11.934),
}


def _rram_error(g: Array, age: float) -> Array:
    """Between the measurements, the error follows the logarithm of time."""
    ages, by_power = np.log(list(_RRAM_ERRORS)), np.transpose(list(_RRAM_ERRORS.values()))
    coefficients = (float(np.interp(math.log(max(age, 1)), ages, row)) for row in by_power)
    return _polynomial(g, *coefficients) / 40


def _sonos_error(g: Array, age: float) -> Array:
    """Agrawal et al., IEDM 2022, in nanoamperes of a cell that carries up to 1,600."""
    error: Array = 19.88665 / 1600 * -np.expm1(-g * (1600 / 176.3115))
    return error


_TECHNOLOGIES = {
    DEVICE_MODEL_IDEAL: Technology(0, lambda g, age: np.zeros_like(g)),
    DeviceModel.DEVICE_MODEL_PCM: _PCM,
    DeviceModel.DEVICE_MODEL_PCM_HERMES: _PCM_HERMES,
    DeviceModel.DEVICE_MODEL_RRAM: Technology(40e-6, _rram_error, oldest_seconds=2 * _DAY),
    DeviceModel.DEVICE_MODEL_SONOS: Technology(16e-6, _sonos_error),
}


def technology(device: MemoryDevice) -> Technology:
    model = _TECHNOLOGIES[device.model or DEVICE_MODEL_IDEAL]
    if not device.programming_error:
        return model
    return model._replace(
        error=lambda g, age: _polynomial(g, *device.programming_error),
        oldest_seconds=model.oldest_seconds if model.drift else 0,
    )


def conductances(
    targets: Array, device: MemoryDevice, age: float, normals: Normals
) -> tuple[Array, Array]:
    """Return what cells hold when they are just programmed, and `age` seconds later."""
    model = technology(device)
    errors = normals(PROGRAMMING) * _scale(device, "programming")
    fresh = np.maximum(targets + errors * model.error(targets, 0), 0)
    if not (drift := model.drift):
        return fresh, np.maximum(targets + errors * model.error(targets, age), 0) if age else fresh
    seconds = age + drift.t0_seconds
    mean, deviation = drift.exponent(targets)
    exponents = np.abs(mean + normals(DRIFT) * deviation) * _scale(device, "drift")
    drifted = fresh * np.exp(-math.log(seconds / drift.t0_seconds) * exponents)
    band = math.log((seconds + drift.read_seconds) / (2 * drift.read_seconds))
    noise = normals(FLICKER) * drift.flicker(fresh) * (math.sqrt(band) * _scale(device, "noise"))
    return fresh, np.maximum(drifted * (1 + noise), 0)


def _scale(device: MemoryDevice, error: str) -> float:
    fields = {field.name: value for field, value in device.ListFields()}
    return float(fields.get(f"{error}_scale", 1))

"""The signal that a quantized mapping keeps, as lines of text and as the page's chart."""

import math
from collections.abc import Sequence
from typing import Any

from maptools.core.array import has_random_errors
from maptools.support.units import counted
from maptools.v1.mapping_pb2 import Mapping
from maptools.v1.quant_pb2 import CALIBRATION_SOURCE_RANDOM
from maptools.v1.signal_pb2 import SignalLevel, TensorSignal

_MOST_OUTPUTS = 4
# The chart's plotting area, in an SVG of _SIZE.
_SIZE = 720, 300
_LEFT, _RIGHT, _TOP, _BOTTOM = 48, 704, 28, 256
_MOST_TICKS = 12
# An exact layer has 200 dB, which would flatten all the others.
_LOWEST, _HIGHEST = -20, 60


def signal_rows(mapping: Mapping) -> list[tuple[str, str]]:
    """Return the overview's rows, for the outputs that keep the least."""
    entries = sorted(mapping.adc_calibration.signal.outputs, key=lambda entry: entry.adcs.snr_db)
    lines = []
    for entry in entries[:_MOST_OUTPUTS]:
        integers, adcs = entry.integers, entry.adcs
        line = f"{subject(entry)}: {integers.snr_db:.1f} dB in integers"
        line += f", {adcs.snr_db:.1f} through ADCs"
        if integers.HasField("worst_channel"):
            worst = f"{integers.worst_channel_snr_db:.1f} and {adcs.worst_channel_snr_db:.1f}"
            line += f"; worst channel {worst}"
        lines.append(line)
    if rest := entries[_MOST_OUTPUTS:]:
        lines.append(f"and {len(rest):,} more, which `maptools inspect --signal` lists")
    lines += [basis(mapping)] if lines else []
    return [("" if number else "signal kept", line) for number, line in enumerate(lines)]


def subject(entry: TensorSignal) -> str:
    return entry.output if entry.tensor == entry.output else f"{entry.tensor} (for {entry.output})"


def worst_channel(level: SignalLevel) -> str:
    if not level.HasField("worst_channel"):
        return ""
    return f"{level.worst_channel_snr_db:.1f} (no. {level.worst_channel})"


def basis(mapping: Mapping) -> str:
    """Say what the figures were measured on."""
    is_random = mapping.quantization.source == CALIBRATION_SOURCE_RANDOM
    frames = counted(mapping.adc_calibration.signal.frames, "frame")
    text = f"measured on {frames} of {'random' if is_random else 'calibration'} data"
    has_errors = has_random_errors(mapping.chip) or mapping.chip.array.wires.ohms_per_cell
    return text + (", without the cells' errors, which an analog run adds" if has_errors else "")


def signal_chart(mapping: Mapping) -> dict[str, Any] | None:
    """Return what the page shows, if the signal was measured."""
    signal, names = mapping.adc_calibration.signal, mapping.device_graph.operators
    if not (signal.layers or signal.outputs) or not names:
        return None
    runs = {run: [getattr(e, run).snr_db for e in signal.layers] for run in ("integers", "adcs")}
    shown = [_shown(ratio) for ratios in runs.values() for ratio in ratios]
    low, high = 10 * math.floor(min([0, *shown]) / 10), 10 * math.ceil(max([10, *shown]) / 10)

    def x(layer: int) -> float:
        return round(_LEFT + (layer + 0.5) / len(names) * (_RIGHT - _LEFT), 1)

    def y(ratio: float) -> float:
        return round(_BOTTOM + (_shown(ratio) - low) / (high - low) * (_TOP - _BOTTOM), 1)

    return {
        "size": _SIZE,
        "box": {"left": _LEFT, "right": _RIGHT, "top": _TOP, "bottom": _BOTTOM},
        "x_ticks": [(x(layer), layer) for layer in _ticks(len(names))],
        "y_ticks": [(y(ratio), ratio) for ratio in range(low, high + 1, 10)],
        "lines": {
            run: [
                {"x": x(e.layer), "y": y(ratio), "ratio": ratio, "layer": names[e.layer]}
                for e, ratio in zip(signal.layers, ratios, strict=True)
            ]
            for run, ratios in runs.items()
        },
        "is_clipped": any(_shown(ratio) != ratio for ratios in runs.values() for ratio in ratios),
        "outputs": [
            (subject(e), [(one.snr_db, worst_channel(one)) for one in (e.integers, e.adcs)])
            for e in signal.outputs
        ],
        "basis": basis(mapping),
    }


def _shown(ratio: float) -> float:
    return min(max(ratio, _LOWEST), _HIGHEST)


def _ticks(layers: int) -> Sequence[int]:
    steps = (digit * 10**power for power in range(10) for digit in (1, 2, 5))
    return range(0, layers, next(step for step in steps if layers <= step * _MOST_TICKS))

"""The signal that a trained ResNet-18 keeps on each preset, over three programmed chips.

uv run --with huggingface_hub,safetensors,scikit-image python -m benchmarks.presets
"""

import maptools
from benchmarks.accuracy import print_table
from benchmarks.trained import crops, resnet
from maptools.core.array import has_random_errors

IDEAL = {"array.device.model": "ideal"}
# The keys to change, and the age.
CASES = {
    "isaac": {"as it is": ({}, 0)},
    "hermes": {
        "ideal devices": (IDEAL, 0),
        **{f"at {age}": ({}, age) for age in ("0s", "1d", "365d")},
        "at 1d, without compensation": ({"array.device.drift_compensation": False}, "1d"),
    },
    "sonos": {"ideal devices": (IDEAL, 0), "as it is": ({}, 0)},
}


def rows():
    model, calibration, test = resnet("resnet18"), crops(36, 0), crops(48, 1)
    for chip, cases in CASES.items():
        # One hermes has too few cores, which has no bearing on accuracy.
        keys = {"chip": chip, "mesh": "15x15", "place": "reverse-s", "route": "xy"}
        artifact = maptools.compile(model, quantize=8, calibration=calibration, **keys)
        for label, (changes, age) in cases.items():
            changed = maptools.compile(artifact, set=changes)
            seeds = 3 if has_random_errors(changed.mapping.chip) else 1
            result = maptools.evaluate(changed, test, age=age, seeds=seeds, against=model)
            spread = f" ± {result.deviation.snr_db:.1f}" if seeds > 1 else ""
            signal = f"{result.outputs[0].snr_db:.1f}{spread}"
            yield [f"`{chip}`", label, signal, f"{result.agreement:.0%}"]


if __name__ == "__main__":
    print_table(["Preset", "Case", "Logits, dB", "Agreement"], list(rows()))

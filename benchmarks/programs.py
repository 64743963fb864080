"""Networks on chips of 64 tiles: the device's rate beside the system's.

python -m benchmarks.programs
"""

import maptools
from benchmarks.accuracy import print_table
from maptools.core.enums import enum_word
from maptools.support.units import plain, with_prefix
from maptools.v1.system_pb2 import SystemPart
from tests.networks import network

CASES = [
    ("resnet50", {"chips": "auto"}),
    ("resnet50", {"chips": 8, "replicate": True}),
    ("resnet50", {"reprogram": True}),
    ("resnet50", {"reprogram": True, "batch": 64}),
    ("resnet50", {"reprogram": True, "batch": 64, "replicate": True}),
    ("vgg16", {"chip": "hermes", "fc": "device", "reprogram": True, "batch": 64}),
    ("deit_tiny", {}),
    ("deit_tiny", {"fc": "device", "chips": "auto"}),
]


def row(name, keys):
    artifact = maptools.compile(network(name), mesh="8x8", **keys)
    summary, limit = artifact.summary, artifact.mapping.analysis.system.limit
    flags = " ".join(f"--{key} {value}".removesuffix(" True") for key, value in keys.items())
    return [
        name,
        f"`{flags}`" if flags else "",
        f"{summary.chips}, {summary.phases}",
        plain(summary.frames_per_second),
        plain(summary.system_frames_per_second),
        with_prefix(summary.system_latency_seconds, "s"),
        enum_word(SystemPart.DESCRIPTOR, limit),
    ]


if __name__ == "__main__":
    header = ["Model", "Flags", "Chips, phases", "Device frames/s", "System", "Latency", "Limit"]
    print_table(header, [row(*case) for case in CASES])

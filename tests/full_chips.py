"""Mappings that keep every cell of a preset's tiles at work, as published figures assume."""

import maptools
from maptools.v1.analysis_pb2 import Breakdown
from tests.analysis.small_chips import chain

PIXELS = 8, 8


def compiled(folder, chip, *channels):
    model, y = chain(*channels, size=PIXELS)
    path = model.save(folder / "full.onnx", y)
    return maptools.compile(path, chip=chip, place="reverse-s", route="xy")


def busy_tiles(folder, chip, tiles):
    crossbar = maptools.load_chip(chip).crossbar
    return compiled(folder, chip, crossbar.rows, *[crossbar.cols] * tiles)


def one_isaac_array(folder):
    """Return its seconds and its energy for one bit of the input."""
    analysis, bits = compiled(folder, "isaac", 128, 32).mapping.analysis, 8 * PIXELS[0] * PIXELS[1]
    parts = {field.name: joules / bits for field, joules in analysis.energy_joules.ListFields()}
    return 1 / analysis.frames_per_second / bits, Breakdown(**parts)

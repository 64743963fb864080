"""What the presets give with every cell at work, beside the published figures.

python -m benchmarks.published
"""

import tempfile
from pathlib import Path

import maptools
from benchmarks.accuracy import print_table
from tests.full_chips import busy_tiles, one_isaac_array
from tests.networks import network


def rows(folder):
    seconds, energy = one_isaac_array(folder)
    yield "ISAAC: an array's time for an input bit, ns", 100, seconds * 1e9
    for part, published in (("crossbars", 30), ("dacs", 50), ("adcs", 214)):
        yield f"ISAAC: its energy in {part}, pJ", published, getattr(energy, part) * 1e12
    analysis = busy_tiles(folder, "isaac", 1).mapping.analysis
    yield "ISAAC: a tile's area, mm2", 0.372, analysis.area_mm2
    yield "ISAAC: 168 tiles' area, mm2", 62.5, analysis.mesh_area_mm2
    yield "ISAAC: ADCs in a tile's area, %", 31, 100 * analysis.areas_mm2.adcs / analysis.area_mm2
    joules = analysis.energy_joules_per_frame
    yield "ISAAC: a tile's power, mW", 330, 1e3 * joules * analysis.frames_per_second
    yield "ISAAC: ADCs in a tile's power, %", 58, 100 * analysis.energy_joules.adcs / joules
    summary = busy_tiles(folder, "hermes", 64).summary
    yield "HERMES: TOPS", 63.1, summary.tops
    yield "HERMES: TOPS/W", 9.76, summary.tops_per_watt
    yield "HERMES: TOPS/mm2 of a core", 1.59, summary.tops / summary.area_mm2
    summary = maptools.compile(network("resnet50"), chip="sonos").summary
    yield "SONOS: TOPS/W on ResNet-50", 20, summary.tops_per_watt


def main():
    with tempfile.TemporaryDirectory() as folder:
        table = [[name, f"{theirs:g}", f"{ours:.3g}"] for name, theirs, ours in rows(Path(folder))]
    print_table(["Figure", "Published", "Maptools"], table)


if __name__ == "__main__":
    main()

"""The programs of a mapping that may be partial, stripped or unsound."""

from collections import defaultdict
from typing import NamedTuple

from maptools.core.programs import batch_of
from maptools.support.units import counted
from maptools.v1.mapping_pb2 import Mapping
from maptools.v1.partition_pb2 import Program


class Listed(NamedTuple):
    """A program. It has no tiles before the tile stage, and no rate unless that was simulated."""

    number: int
    chip: int
    phase: int
    tiles: int
    layers: list[int]
    # As if it were alone on its chip.
    frames_per_second: float

    @property
    def place(self) -> str:
        return f"on chip {self.chip} in phase {self.phase}"

    @property
    def layers_text(self) -> str:
        """A program's layers follow each other."""
        return " to ".join(map(str, dict.fromkeys(self.layers[:1] + self.layers[-1:])))


def list_programs(mapping: Mapping) -> list[Listed]:
    """Return at least one."""
    holder = mapping.ctg if mapping.HasField("ctg") else mapping.deployment
    programs = list(holder.programs) or [plan.program for plan in mapping.partition.programs]
    layers = defaultdict(list)
    for tile in holder.tiles:
        layers[tile.program].append(tile.id.layer)
    analyses = mapping.analysis.programs or [mapping.analysis]
    rates = dict(enumerate(analysis.frames_per_second for analysis in analyses))
    return [
        Listed(n, p.chip, p.phase, len(layers[n]), sorted(set(layers[n])), rates.get(n, 0))
        for n, p in enumerate(programs or [Program()])
    ]


def batch(mapping: Mapping) -> int:
    """Return the frames that pass through a phase at a time, or 0 with one phase."""
    if mapping.HasField("deployment"):
        return mapping.deployment.batch
    programs = [Program(chip=p.chip, phase=p.phase) for p in list_programs(mapping)]
    return batch_of(programs, mapping.provenance.options)


def arrangement(mapping: Mapping) -> str:
    """Such as "on 2 chips in 3 phases, with a batch of 4"."""
    programs = list_programs(mapping)
    chips, phases = len({p.chip for p in programs}), len({p.phase for p in programs})
    text = f"on {counted(chips, 'chip')} in {counted(phases, 'phase')}"
    return text + (f", with a batch of {batch(mapping):,}" if phases > 1 else "")

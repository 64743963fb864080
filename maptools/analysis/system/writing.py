"""What it takes to write the chips again for each phase."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from maptools.analysis.costs import CostModel
from maptools.core.workload import Workload
from maptools.v1.partition_pb2 import Program


class Rewrites(NamedTuple):
    """For one batch. The seconds are by program, and 0 for one that stays on its chip."""

    seconds: list[float]
    bus_bits: list[int]
    joules: float
    most_writes_of_a_cell: int


def rewrites(works: Sequence[Workload], programs: Sequence[Program]) -> Rewrites:
    turns = Counter(program.chip for program in programs)
    seconds, bits, cells = [0.0] * len(programs), [0] * len(programs), 0
    # Every tile starts at row 0 and column 0, so that cell is written whenever its tile is.
    uses: Counter[tuple[int, int, int]] = Counter()
    for number, (work, program) in enumerate(zip(works, programs, strict=True)):
        if turns[program.chip] == 1:
            continue
        writing, array = work.chip.writing, work.timing.array
        rows = sorted((min(tile.rows, array.subarray_rows) for tile in work.tiles), reverse=True)
        seconds[number] = sum(rows[:: writing.tiles_at_once or len(rows)]) * writing.row_seconds
        weights = sum(tile.rows * tile.sums for tile in work.tiles)
        bits[number] = weights * work.timing.weight_bits
        cells += weights * array.slices * array.arrays * CostModel(work).cell_factor
        uses.update((program.chip, *tile.at) for tile in work.tiles)
    joules = cells * works[0].chip.writing.cell_joules
    return Rewrites(seconds, bits, joules, max(uses.values(), default=0))

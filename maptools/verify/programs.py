"""Which tiles each program has, and where and when the programs run."""

from collections.abc import Sequence
from itertools import groupby, pairwise
from typing import NamedTuple

from maptools.core import limits
from maptools.v1.ctg_pb2 import CTG
from maptools.v1.deployment_pb2 import Deployment
from maptools.v1.options_pb2 import CompileOptions
from maptools.v1.partition_pb2 import Program
from maptools.verify.problems import Problems, in_turn, problem, within
from maptools.verify.tiles import Tile, clusters_of, columns_of, is_root, tile_label


class Turns(NamedTuple):
    chips: int
    phases: int


def turns_of(programs: Sequence[Program]) -> Turns:
    """Count the chips and the phases of a sound list."""
    chips = sum(program.phase == 0 for program in programs) or 1
    return Turns(chips, -(-len(programs) // chips) or 1)


def tiles_by_program(tiles: Sequence[Tile]) -> list[range]:
    """Without tiles there is still one program."""
    later = range(1, len(tiles) if tiles and tiles[-1].program else 0)
    starts = [index for index in later if tiles[index].program != tiles[index - 1].program]
    return [range(*ends) for ends in pairwise([0, *starts, len(tiles)])]


def segment_programs(tiles: Sequence[Tile]) -> list[int]:
    """Return the program of each device segment."""
    return list({tile.segment: tile.program for tile in tiles}.values())


def in_program(problems: Problems, number: int, count: int) -> Problems:
    """Add which of `count` programs the problems are in, where a position alone would not say."""
    for found in problems:
        if count > 1:
            found.message = f"in program {number}, {found.message}"
        yield found


def check_turns(
    programs: Sequence[Program], options: CompileOptions | None, field: str
) -> Problems:
    """A stripped artifact may lack its options."""
    if len(programs) == 1:
        yield problem("unexpected", field, f"{field} must be empty if one program holds all tiles")
    chips, phases = turns_of(programs)
    for number, program in enumerate(programs):
        phase, chip = divmod(number, chips)
        if (program.chip, program.phase) != (chip, phase):
            message = (
                f"program {number} runs on chip {program.chip} in phase {program.phase}, "
                f"and its turn is on chip {chip} in phase {phase}"
            )
            yield problem("wrong_order", f"{field}[{number}]", message)
            return
    if options is None:
        return
    if chips > (allowed := options.chips or 1) and not options.auto_chips:
        message = f"the programs take {chips:,} chips, and the options allow {allowed:,}"
        yield problem("chip_limit", field, message)
    if phases > 1 and not options.reprogram:
        message = f"the programs take {phases:,} phases, and the options lack reprogram"
        yield problem("chip_limit", field, message)


def check_batch(deployment: Deployment, options: CompileOptions | None) -> Problems:
    batch, field = deployment.batch, "deployment.batch"
    if turns_of(deployment.programs).phases == 1:
        if batch:
            yield problem("unexpected", field, f"the batch is {batch:,}, and one phase needs 0")
    elif options is None:
        yield from within(batch, 1, limits.MAX_BATCH, field, "the batch")
    elif batch != (asked := options.batch or 1):
        yield problem("mismatch", field, f"the batch is {batch:,}, and the options say {asked:,}")


def check_programs(owner: CTG | Deployment, field: str) -> Problems:
    """Check the programs and segments of tiles that have sound ids."""
    return in_turn(
        _check_numbers(owner.tiles, len(owner.programs) or 1, f"{field}.tiles"),
        _check_copies_together(owner.tiles, f"{field}.tiles") if owner.programs else (),
    )


def _check_numbers(tiles: Sequence[Tile], count: int, field: str) -> Problems:
    program, segment = 0, -1
    for index, tile in enumerate(tiles):
        own = tile.program, tile.segment
        if own == (program, segment):
            continue
        if own[0] >= count or own[0] not in ((program, program + 1) if index else (0,)):
            name, fault = "program", f"the tiles must fill programs 0 to {count - 1} in order"
        elif not is_root(tile):
            name = "segment" if own[0] == program else "program"
            fault = f"its cluster's root is in segment {segment} of program {program}"
        elif own[1] != segment + 1:
            name, fault = "segment", "segments count up from 0, and each lies in one program"
        else:
            program, segment = own
            continue
        message = f"{tile_label(tile)} is in segment {own[1]} of program {own[0]}; {fault}"
        yield problem("wrong_schedule", f"{field}[{index}].{name}", message)
        return
    if program + 1 < count:
        yield problem("wrong_schedule", field, f"program {program + 1} has no tiles")


def _check_copies_together(tiles: Sequence[Tile], field: str) -> Problems:
    roots = [at for at, *_ in clusters_of(tiles) if tiles[at].config.HasField("region")]
    for _, own in groupby(roots, lambda at: (tiles[at].id.layer, columns_of(tiles[at]))):
        for one, other in pairwise(own):
            if tiles[one].program != tiles[other].program:
                pair = f"{tile_label(tiles[one])} and {tile_label(tiles[other])}"
                message = f"{pair} are copies of one cluster, and lie in different programs"
                yield problem("wrong_schedule", f"{field}[{other}].program", message)

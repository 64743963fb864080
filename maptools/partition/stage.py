"""Choosing the programs for the chips that the options allow."""

from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate

from maptools.core.errors import FitError
from maptools.core.programs import ClusterLoad, Room, programs_on
from maptools.core.timing import ChipTiming
from maptools.partition.cuts import best_cuts
from maptools.support.units import counted, divide_up
from maptools.v1.options_pb2 import CompileOptions
from maptools.v1.partition_pb2 import Partition


def partition(
    clusters: Sequence[ClusterLoad],
    room: Room,
    timing: ChipTiming,
    options: CompileOptions,
    names: Sequence[str],
    has_faults: bool,
) -> Partition:
    """Cut the clusters into the fewest programs. `names` are those of the model's tensors."""
    sizes = [cluster.tiles for cluster in clusters]
    if not sizes:
        return Partition()
    if not room.tiles:
        raise FitError("the chip has no live tile", "dead_tiles")
    capacity = room.for_clusters(sizes)
    cuts = best_cuts(clusters, capacity, timing.activation_bits, timing.accumulator_bits)
    programs = programs_on(len(cuts) + 1, options)
    if programs[-1].phase and not options.reprogram:
        each = f"{capacity:,}" + ", as many as fit between the faults," * has_faults
        raise FitError(
            f"the model needs {sum(sizes):,} tiles, and {counted(options.chips, 'chip')} of "
            f"{each} cannot hold them; {remedies(len(programs), options.chips, has_faults)}",
            "chips",
        )
    if not cuts:
        return Partition()
    plan, starts = Partition(tensor_prefix="cut/"), [0, *accumulate(sizes)]
    while any(name.startswith(plan.tensor_prefix) for name in names):
        plan.tensor_prefix += "/"
    for program, cut in zip(programs, [0, *cuts], strict=True):
        number = bisect_right(starts, cut) - 1
        layer, channel, *_ = clusters[number]
        plan.programs.add(program=program, layer=layer, channel=channel, tile=cut - starts[number])
    return plan


def remedies(programs: int, chips: int, has_faults: bool) -> str:
    # Only placing shows whether the clusters fit between faults.
    least, flag = ("at least ", "auto") if has_faults else ("", programs)
    return (
        f"it runs on {least}{programs:,} chips with --chips {flag}, "
        f"or in {least}{divide_up(programs, chips):,} phases with --reprogram"
    )

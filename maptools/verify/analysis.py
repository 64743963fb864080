"""The Analysis refers to what exists, and its totals are those of its parts."""

import math
from collections.abc import Sequence
from itertools import groupby, pairwise

from google.protobuf.message import Message

from maptools.v1.analysis_pb2 import Analysis, Breakdown, BufferKind, ResourceUse
from maptools.v1.deployment_pb2 import DeployedTile, Deployment
from maptools.verify.buffers import BUFFER_KINDS
from maptools.verify.mesh import Grid, link_of, place_of
from maptools.verify.problems import (
    FIGURE_TOLERANCE,
    Problems,
    in_turn,
    known,
    presence,
    problem,
    same,
    true_figures,
)
from maptools.verify.workload import Workload


def check_frame(analysis: Analysis, deployment: Deployment) -> Problems:
    """Check the amounts, and that each program has its entry."""
    yield from _check_amounts(analysis, "analysis")
    if not deployment.tiles:
        wanted = Analysis(system=analysis.system if analysis.HasField("system") else None)
        yield from same(analysis, wanted, "analysis", "the analysis", "that of no tiles")
    elif len(analysis.programs) != len(deployment.programs):
        message = "analysis.programs does not have one entry for each in the deployment"
        yield problem("mismatch", "analysis.programs", message)
    elif deployment.programs:
        yield from presence(analysis, "system", True, "analysis", "the analysis of programs")
    for number, part in enumerate(analysis.programs):
        if part.programs or part.HasField("system"):
            message = f"the analysis of program {number} has programs or a system of its own"
            yield problem("unexpected", f"analysis.programs[{number}]", message)


def check_analysis(analysis: Analysis, work: Workload, grid: Grid) -> Problems:
    """Check that of one program."""
    return in_turn(
        check_lists(analysis, work.deployed),
        _check_references(analysis, work, grid),
        check_totals(analysis, work.deployed, work.first),
    )


def check_totals(analysis: Analysis, tiles: Sequence[DeployedTile], first: int) -> Problems:
    """`tiles` are those that it covers, which start at the Deployment's `first`."""
    return in_turn(
        _check_simulated(analysis, tiles, first),
        _check_sums(analysis, tiles),
        _check_layers(analysis, tiles),
    )


def _check_amounts(message: Message, field: str) -> Problems:
    for part, value in message.ListFields():
        for index, entry in enumerate(value if part.is_repeated else [value]):
            path = f"{field}.{part.name}[{index}]" if part.is_repeated else f"{field}.{part.name}"
            if part.message_type:
                yield from _check_amounts(entry, path)
            elif isinstance(entry, float) and not 0 <= entry < math.inf:
                yield problem("wrong_figure", path, f"{path} is {entry}, which is no amount")


def check_lists(analysis: Analysis, tiles: Sequence[DeployedTile]) -> Problems:
    layers = range(tiles[0].id.layer, tiles[-1].id.layer + 1)
    segments = {tile.segment for tile in tiles}
    for name, is_sound in {
        "tiles": len(analysis.tiles) == len(tiles),
        "layers": [entry.layer for entry in analysis.layers] == list(layers),
        "segment_latency_seconds": len(analysis.segment_latency_seconds)
        in ((len(segments),) if analysis.simulated else (0, len(segments))),
    }.items():
        if not is_sound:
            message = f"analysis.{name} does not have one entry for each in the deployment"
            yield problem("mismatch", f"analysis.{name}", message)


def _check_references(analysis: Analysis, work: Workload, grid: Grid) -> Problems:
    tiles, last = work.deployed, work.deployed[-1]
    around = tiles[0].id.layer - 1, last.id.layer + 1
    uses = {f"analysis.busiest[{index}]": use for index, use in enumerate(analysis.busiest)}
    uses["analysis.bottleneck"] = analysis.bottleneck
    for field, use in uses.items():
        is_rising = all(one < other for one, other in pairwise([around[0], *use.layers, around[1]]))
        if not is_rising or use.program != last.program or not _exists(use, work.deployment, grid):
            yield problem("mismatch", field, f"{field} names a part or layer that does not exist")
    for index, shortfall in enumerate(analysis.shortfalls):
        field = f"analysis.shortfalls[{index}]"
        yield from known(BufferKind.DESCRIPTOR, shortfall.buffer, f"{field}.buffer", "a buffer")
        if shortfall.tile >= len(tiles):
            yield problem("mismatch", f"{field}.tile", f"{field} names a tile that does not exist")


def _exists(use: ResourceUse, deployment: Deployment, grid: Grid) -> bool:
    kind = use.WhichOneof("resource")
    if kind in ("link", "merge_link"):
        return not grid.link_fault(link_of(getattr(use, kind)))
    if kind is None or kind == "bridge":
        return kind is not None and use.bridge < len(deployment.bridges)
    return place_of(getattr(use, kind)) in grid


def _check_simulated(analysis: Analysis, tiles: Sequence[DeployedTile], first: int) -> Problems:
    for name in ("frames_per_second", "latency_seconds"):
        if bool(figure := getattr(analysis, name)) != analysis.simulated:
            was = "was" if analysis.simulated else "was not"
            message = f"the analysis has {name} {figure:,}, and says that it {was} simulated"
            yield problem("wrong_figure", f"analysis.{name}", message)
    for index, tile in enumerate(tiles if analysis.simulated else (), first):
        for kind in BUFFER_KINDS:
            field = f"deployment.tiles[{index}].buffers"
            yield from presence(tile.buffers, kind, True, field, field)


def _total(breakdown: Breakdown) -> float:
    return sum(float(value) for _, value in breakdown.ListFields())


def _buffer_values(tile: DeployedTile) -> int:
    return (buffers := tile.buffers).window + buffers.pool + buffers.merge + buffers.gather


def _check_sums(analysis: Analysis, tiles: Sequence[DeployedTile]) -> Problems:
    for name, total in {
        "latency_seconds": sum(analysis.segment_latency_seconds),
        "energy_joules_per_frame": _total(analysis.energy_joules),
        "area_mm2": _total(analysis.areas_mm2),
        "buffer_values": sum(map(_buffer_values, tiles)),
    }.items():
        if not math.isclose(stored := getattr(analysis, name), total, rel_tol=FIGURE_TOLERANCE):
            message = f"the analysis has {name} {stored:,}, and its parts add up to {total:,}"
            yield problem("wrong_figure", f"analysis.{name}", message)


def _check_layers(analysis: Analysis, deployed: Sequence[DeployedTile]) -> Problems:
    pairs = zip(deployed, analysis.tiles, strict=True)
    for index, (_, group) in enumerate(groupby(pairs, lambda pair: pair[0].id.layer)):
        tiles, figures = zip(*group, strict=True)
        yield from true_figures(
            analysis.layers[index],
            f"analysis.layers[{index}]",
            busy_share=max(one.busy_share for one in figures),
            energy_joules_per_frame=sum(one.energy_joules_per_frame for one in figures),
            buffer_values=sum(map(_buffer_values, tiles)),
            start_seconds=min(one.start_seconds for one in figures),
            end_seconds=max(one.end_seconds for one in figures),
        )

"""The Analysis refers to what exists, and its totals are those of its parts."""

import math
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


def check_analysis(analysis: Analysis, deployment: Deployment, grid: Grid) -> Problems:
    if not deployment.tiles:
        wanted = Analysis(system=analysis.system if analysis.HasField("system") else None)
        return same(analysis, wanted, "analysis", "the analysis", "that of no tiles")
    return in_turn(
        _check_amounts(analysis, "analysis"),
        _check_references(analysis, deployment, grid),
        _check_simulated(analysis, deployment),
        _check_totals(analysis, deployment),
        _check_layers(analysis, deployment),
    )


def _check_amounts(message: Message, field: str) -> Problems:
    for part, value in message.ListFields():
        for index, entry in enumerate(value if part.is_repeated else [value]):
            path = f"{field}.{part.name}[{index}]" if part.is_repeated else f"{field}.{part.name}"
            if part.message_type:
                yield from _check_amounts(entry, path)
            elif isinstance(entry, float) and not 0 <= entry < math.inf:
                yield problem("wrong_figure", path, f"{path} is {entry}, which is no amount")


def _check_references(analysis: Analysis, deployment: Deployment, grid: Grid) -> Problems:
    tiles = len(deployment.tiles)
    layers = deployment.tiles[-1].id.layer + 1
    segments = {tile.segment for tile in deployment.tiles}
    for name, is_sound in {
        "tiles": len(analysis.tiles) == tiles,
        "layers": [entry.layer for entry in analysis.layers] == list(range(layers)),
        "segment_latency_seconds": len(analysis.segment_latency_seconds)
        in ((len(segments),) if analysis.simulated else (0, len(segments))),
    }.items():
        if not is_sound:
            message = f"analysis.{name} does not have one entry for each in the deployment"
            yield problem("mismatch", f"analysis.{name}", message)
    uses = {f"analysis.busiest[{index}]": use for index, use in enumerate(analysis.busiest)}
    uses["analysis.bottleneck"] = analysis.bottleneck
    for field, use in uses.items():
        is_rising = all(one < other for one, other in pairwise([*use.layers, layers]))
        if not is_rising or not _exists(use, deployment, grid):
            yield problem("mismatch", field, f"{field} names a part or layer that does not exist")
    for index, shortfall in enumerate(analysis.shortfalls):
        field = f"analysis.shortfalls[{index}]"
        yield from known(BufferKind.DESCRIPTOR, shortfall.buffer, f"{field}.buffer", "a buffer")
        if shortfall.tile >= tiles:
            yield problem("mismatch", f"{field}.tile", f"{field} names a tile that does not exist")


def _exists(use: ResourceUse, deployment: Deployment, grid: Grid) -> bool:
    kind = use.WhichOneof("resource")
    if kind in ("link", "merge_link"):
        return not grid.link_fault(link_of(getattr(use, kind)))
    if kind is None or kind == "bridge":
        return kind is not None and use.bridge < len(deployment.bridges)
    return place_of(getattr(use, kind)) in grid


def _check_simulated(analysis: Analysis, deployment: Deployment) -> Problems:
    for name in ("frames_per_second", "latency_seconds"):
        if bool(figure := getattr(analysis, name)) != analysis.simulated:
            was = "was" if analysis.simulated else "was not"
            message = f"the analysis has {name} {figure:,}, and says that it {was} simulated"
            yield problem("wrong_figure", f"analysis.{name}", message)
    for index, tile in enumerate(deployment.tiles if analysis.simulated else ()):
        for kind in BUFFER_KINDS:
            field = f"deployment.tiles[{index}].buffers"
            yield from presence(tile.buffers, kind, True, field, field)


def _total(breakdown: Breakdown) -> float:
    return sum(float(value) for _, value in breakdown.ListFields())


def _buffer_values(tile: DeployedTile) -> int:
    return (buffers := tile.buffers).window + buffers.pool + buffers.merge + buffers.gather


def _check_totals(analysis: Analysis, deployment: Deployment) -> Problems:
    for name, total in {
        "latency_seconds": sum(analysis.segment_latency_seconds),
        "energy_joules_per_frame": _total(analysis.energy_joules),
        "area_mm2": _total(analysis.areas_mm2),
        "buffer_values": sum(map(_buffer_values, deployment.tiles)),
    }.items():
        if not math.isclose(stored := getattr(analysis, name), total, rel_tol=FIGURE_TOLERANCE):
            message = f"the analysis has {name} {stored:,}, and its parts add up to {total:,}"
            yield problem("wrong_figure", f"analysis.{name}", message)


def _check_layers(analysis: Analysis, deployment: Deployment) -> Problems:
    pairs = zip(deployment.tiles, analysis.tiles, strict=True)
    for layer, group in groupby(pairs, lambda pair: pair[0].id.layer):
        tiles, figures = zip(*group, strict=True)
        yield from true_figures(
            analysis.layers[layer],
            f"analysis.layers[{layer}]",
            busy_share=max(one.busy_share for one in figures),
            energy_joules_per_frame=sum(one.energy_joules_per_frame for one in figures),
            buffer_values=sum(map(_buffer_values, tiles)),
            start_seconds=min(one.start_seconds for one in figures),
            end_seconds=max(one.end_seconds for one in figures),
        )

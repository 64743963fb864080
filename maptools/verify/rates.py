"""The bound on the rate, and how long each crossbar, link, port and bridge works for it."""

import math
from collections import defaultdict

from maptools.v1.analysis_pb2 import Analysis, ResourceUse
from maptools.verify.connections import inputs_of
from maptools.verify.mesh import Link, Place, link_of, place_of
from maptools.verify.problems import (
    FIGURE_TOLERANCE,
    Problems,
    in_turn,
    listed,
    problem,
    same,
    true_figures,
)
from maptools.verify.sources import parts_of
from maptools.verify.workload import Workload

# A place, a link or the id of a bridge.
Part = Place | Link | int
# By the field of ResourceUse, and then by part: the seconds for which it works on a frame.
BusyTimes = dict[str, dict[Part, float]]

_NAMES = {
    "tile": "tile at {}",
    "link": "the link from {0[0]} to {0[1]}",
    "merge_link": "the merge link from {0[0]} to {0[1]}",
    "send_port": "the local port out of the tile at {}",
    "receive_port": "the local port into the tile at {}",
    "bridge": "bridge {}",
}


def busy_times(work: Workload) -> BusyTimes:
    times: BusyTimes = {kind: defaultdict(float) for kind in _NAMES}
    times["tile"].update((one.place, one.reads * work.read_seconds(one)) for one in work.tiles)
    for flow in work.merges.values():
        times["merge_link"][flow.links[0]] = flow.packets * work.packet_seconds(flow)
    for flow, _ in work.casts.values():
        seconds = flow.packets * work.packet_seconds(flow)
        times["send_port"][work.tiles[flow.sender].place] += seconds
        for link in flow.links:
            times["link"][link] += seconds
        for receiver in flow.receivers:
            times["receive_port"][work.tiles[receiver].place] += seconds
    for bridge in work.bridges:
        pixels = bridge.view.images * bridge.view.shape.height * bridge.view.shape.width
        times["bridge"][bridge.id] = pixels * work.bridge_pixel_seconds
    return times


def check_rates(analysis: Analysis, work: Workload, times: BusyTimes) -> Problems:
    return in_turn(
        _check_bound(analysis, times),
        _check_busiest(analysis, work, times),
        _check_shares(analysis, work, times),
    )


def _check_bound(analysis: Analysis, times: BusyTimes) -> Problems:
    bound = analysis.bound_frames_per_second
    kind = max(times, key=lambda kind: max(times[kind].values(), default=0))
    part = max(times[kind], key=times[kind].__getitem__)
    if abs(bound * times[kind][part] - 1) > FIGURE_TOLERANCE:
        name = "bound_frames_per_second"
        fault = f"{_NAMES[kind].format(part)} allows at most {1 / times[kind][part]:,}"
    elif analysis.frames_per_second > bound * (1 + FIGURE_TOLERANCE):
        name, fault = "frames_per_second", f"its bound allows at most {bound:,}"
    elif abs(bound * analysis.bottleneck.busy_seconds - 1) > FIGURE_TOLERANCE:
        name = "bound_frames_per_second"
        fault = f"its bottleneck works {analysis.bottleneck.busy_seconds} seconds on a frame"
    else:
        return
    message = f"the analysis has {name} {getattr(analysis, name):,}, and {fault}"
    yield problem("wrong_figure", f"analysis.{name}", message)


def _check_busiest(analysis: Analysis, work: Workload, times: BusyTimes) -> Problems:
    kinds = [str(use.WhichOneof("resource")) for use in analysis.busiest]
    seconds = [use.busy_seconds for use in analysis.busiest]
    in_use = [kind for kind in times if any(times[kind].values())]
    if sorted(kinds) != sorted(in_use) or seconds != sorted(seconds, reverse=True):
        message = f"analysis.busiest must list one each of {listed(in_use)}, the busiest first"
        yield problem("wrong_figure", "analysis.busiest", message)
        return
    field = "analysis.bottleneck"
    yield from same(analysis.bottleneck, analysis.busiest[0], field, field, "the busiest part")
    for index, (kind, use) in enumerate(zip(kinds, analysis.busiest, strict=True)):
        field, part, most = f"analysis.busiest[{index}]", _part_of(use), max(times[kind].values())
        yield from true_figures(use, field, busy_seconds=most)
        name = _NAMES[kind].format(part)
        if not math.isclose(times[kind].get(part, 0), most, rel_tol=FIGURE_TOLERANCE):
            message = f"{field} names {name}, which is not the busiest of its kind"
            yield problem("wrong_figure", f"{field}.{kind}", message)
        elif use.layers != (layers := _layers_served(kind, part, work)):
            message = f"{name} works for layers {listed(layers)}, not {listed(use.layers)}"
            yield problem("wrong_figure", f"{field}.layers", message)


def _part_of(use: ResourceUse) -> Part:
    kind = str(use.WhichOneof("resource"))
    if kind == "bridge":
        return use.bridge
    return (link_of if kind.endswith("link") else place_of)(getattr(use, kind))


def _layers_served(kind: str, part: Part, work: Workload) -> list[int]:
    tiles, casts = work.tiles, [flow for flow, _ in work.casts.values()]
    if kind == "bridge":
        served = [
            one
            for one in tiles
            for _, _, stream in inputs_of(one.tile)
            for _, source in parts_of(stream)
            if source.HasField("bridge") and source.bridge == part
        ]
    elif kind == "receive_port":
        [receiver] = (at for at, one in enumerate(tiles) if one.place == part)
        served = [tiles[flow.sender] for flow in casts if receiver in flow.receivers]
    elif kind.endswith("link"):
        flows = casts if kind == "link" else work.merges.values()
        served = [tiles[flow.sender] for flow in flows if part in flow.links]
    else:
        served = [one for one in tiles if one.place == part]
    return sorted({one.tile.id.layer for one in served})


def _check_shares(analysis: Analysis, work: Workload, times: BusyTimes) -> Problems:
    rate = analysis.frames_per_second or analysis.bound_frames_per_second
    for index, (figures, one) in enumerate(zip(analysis.tiles, work.tiles, strict=True)):
        share = times["tile"][one.place] * rate
        yield from true_figures(figures, f"analysis.tiles[{index}]", busy_share=min(share, 1))

"""One frame's packets, at the times at which the analysis' simulation sends them."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from maptools.analysis.network import Network
from maptools.core.bound import busiest_parts
from maptools.core.tensors import Array
from maptools.core.workload import Flow, Workload, workloads
from maptools.export.traffic import traffic_of
from maptools.support.progress import Progress
from maptools.v1.chip_pb2 import Chip
from maptools.v1.mapping_pb2 import Mapping

HEADER = "seconds,cycle,program,segment,mesh,source_x,source_y,virtual_channel,targets,bits,flits"
_PIECE_PACKETS = 2**16


class Packets(NamedTuple):
    """Those of one flow. `columns` are all but the times."""

    seconds: Array
    columns: str


def timed_packets(mapping: Mapping, chip: Chip, progress: Progress) -> list[Packets]:
    """A LimitError says that a frame is too large to simulate."""
    from maptools.analysis.simulation import Simulation
    from maptools.analysis.sizing import size_buffers

    if not (mapping.HasField("ctg") and mapping.HasField("routing")):
        ctg, routing = traffic_of(mapping.deployment)
        mapping = Mapping(deployment=mapping.deployment, ctg=ctg, routing=routing)
    channels = {route.connection: route.virtual_channel for route in mapping.routing.routes}
    packets, began = [], 0.0
    for work in workloads(mapping, chip) if mapping.deployment.tiles else ():
        network = Network(work, busiest_parts(work)[0].busy_seconds, progress)
        simulation = Simulation(network, progress)
        tiles = [work.deployment.tiles[number] for number in work.numbers]
        sizes = [tile.buffers for tile in tiles]
        if not all(tile.HasField("buffers") for tile in tiles):
            sizes = size_buffers(simulation).buffers
        timeline = simulation.one_frame(sizes, with_sends=True)
        flows = [(flow, str(channels[connection])) for connection, flow in work.casts.items()]
        for flow, channel in flows + [(flow, "") for flow in work.merges.values()]:
            picture = network.pictures[network.outlets[flow.sender]]
            sends = timeline.sends[flow.sender].reshape(-1, *picture.size)
            seconds = began + sends[:, *flow.tokens.within(picture)].ravel()
            packets.append(Packets(seconds, _columns(work, flow, channel)))
        began += sum(timeline.latencies)
    return packets


def _columns(work: Workload, flow: Flow, channel: str) -> str:
    sender = work.tiles[flow.sender]
    ends = (work.tiles[receiver].at for receiver in flow.receivers)
    columns = (
        *(work.program, sender.message.segment, "packet" if channel else "merge"),
        *(*sender.at, channel, " ".join(f"{x}:{y}" for x, y in sorted(ends))),
        *(flow.packet_bits, work.timing.cycles(flow.packet_bits)),
    )
    return ",".join(map(str, columns))


def trace_lines(packets: list[Packets], link_hertz: float) -> Iterator[str]:
    """Yield the CSV in the order of time, many lines at once."""
    yield HEADER
    if not packets:
        return
    seconds = np.concatenate([flow.seconds for flow in packets])
    flows = np.repeat(np.arange(len(packets)), [len(flow.seconds) for flow in packets])
    order = seconds.argsort(kind="stable")
    for first in range(0, len(order), _PIECE_PACKETS):
        piece = order[first : first + _PIECE_PACKETS]
        yield "\n".join(
            f"{time:.12g},{round(time * link_hertz)},{packets[flow].columns}"
            for time, flow in zip(seconds[piece].tolist(), flows[piece].tolist(), strict=True)
        )

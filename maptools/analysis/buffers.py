"""Between the simulation's queues, which count pixels, and TileBuffers, which count values."""

from collections.abc import Iterator, MutableSequence, Sequence

import numpy as np

from maptools.analysis.network import Network
from maptools.analysis.records import UNLIMITED
from maptools.core.wires import Numbers
from maptools.v1.analysis_pb2 import BufferKind, BufferShortfall
from maptools.v1.chip_pb2 import TileBuffers

# The fields of TileBuffers in the order of records.py, and the tokens that a tile holds beside
# each buffer, in registers.
KINDS = {"window": 0, "pool": 0, "merge": 1, "gather": 1}
# The buffers that are shared out among several queues, and the fields with the shares.
SHARED = {"window": "window_parts", "gather": "gather_parts"}
_NAMES, _BESIDE = list(KINDS), np.array(list(KINDS.values()))


def total_values(buffers: TileBuffers) -> int:
    return buffers.window + buffers.pool + buffers.merge + buffers.gather


def kind_name(kind: BufferKind.ValueType) -> str:
    return BufferKind.Name(kind).removeprefix("BUFFER_KIND_").lower()


def shares_of(buffers: TileBuffers, kind: str) -> MutableSequence[int]:
    return getattr(buffers, SHARED[kind]) if kind in SHARED else []


def _shared(network: Network) -> Iterator[tuple[int, str, slice]]:
    """Yield the tile, the kind and the queues of each buffer that has several shares."""
    queues = network.queues
    lasts = np.flatnonzero((queues.share > 0) & (np.append(queues.share[1:], 0) == 0))
    columns = (column[lasts].tolist() for column in (queues.tile, queues.buffer, queues.share))
    for last, tile, buffer, share in zip(lasts.tolist(), *columns, strict=True):
        yield tile, _NAMES[buffer], slice(last - share, last + 1)


def sizes_for(network: Network, peaks: Numbers) -> list[TileBuffers]:
    """Return the buffers that hold each queue's peak."""
    queues, values = network.queues, np.zeros((len(network.work.tiles), len(KINDS)), np.int64)
    # Partial sums add up in place, so a tile's merge queues have the same room.
    held = (peaks - _BESIDE[queues.buffer]) * queues.channels
    np.maximum.at(values, (queues.tile, queues.buffer), held)
    sizes = [TileBuffers(window=w, pool=p, merge=m, gather=g) for w, p, m, g in values.tolist()]
    shares = (peaks * queues.channels).tolist()
    for tile, kind, own in _shared(network):
        shares_of(sizes[tile], kind).extend(shares[own])
        setattr(sizes[tile], kind, sum(shares[own]))
    return sizes


def _limit(buffers: TileBuffers, kind: str) -> int:
    is_given = buffers.HasField(kind)  # type: ignore[arg-type]
    return min(int(getattr(buffers, kind)), UNLIMITED) if is_given else UNLIMITED


def room_of(network: Network, sizes: Sequence[TileBuffers]) -> tuple[Numbers, Numbers]:
    """Return the values that each queue may fill, and the tokens that it has room for."""
    queues = network.queues
    listed = [_limit(buffers, kind) for buffers in sizes for kind in KINDS]
    values = np.array(listed, np.int64)[queues.tile * len(KINDS) + queues.buffer]
    beside = _BESIDE[queues.buffer]
    for tile, kind, own in _shared(network):
        if shares := shares_of(sizes[tile], kind):
            values[own], beside[own] = [min(share, UNLIMITED) for share in shares], 0
    return values, values // queues.channels + beside


def find_shortfalls(needed: Sequence[TileBuffers], chip: TileBuffers) -> Iterator[BufferShortfall]:
    limits = chip.ListFields()
    for tile, buffers in enumerate(needed):
        for field, available in limits:
            if getattr(buffers, field.name) > available:
                yield BufferShortfall(
                    tile=tile,
                    buffer=BufferKind.Value(f"BUFFER_KIND_{field.name.upper()}"),
                    needed=getattr(buffers, field.name),
                    available=available,
                )


def share_out(network: Network, needed: Sequence[TileBuffers], spans: Numbers) -> list[TileBuffers]:
    """Return the chip's buffers for each tile, divided among the parts of its inputs.

    Each gets room for its window's span, and of the rest in proportion to what more it needs.
    """
    chip = network.work.chip.buffers
    limits = [TileBuffers() for _ in needed]
    for buffers in limits:
        buffers.CopyFrom(chip)
    for tile, kind, own in _shared(network):
        if not chip.HasField(kind):  # type: ignore[arg-type]
            continue
        needs, limit = shares_of(needed[tile], kind), getattr(chip, kind)
        widths = network.queues.channels[own].tolist()
        least = (spans[own] * widths).tolist()
        if sum(least) > limit:
            least = [limit // sum(widths) * width for width in widths]
        more = [max(need - part, 0) for need, part in zip(needs, least, strict=True)]
        weights, spare = more if any(more) else widths, limit - sum(least)
        shares_of(limits[tile], kind).extend(
            part + spare * weight // sum(weights)
            for part, weight in zip(least, weights, strict=True)
        )
    return limits

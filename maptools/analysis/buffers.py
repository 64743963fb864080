"""Between the simulation's queues, which count pixels, and TileBuffers, which count values."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from maptools.analysis.network import Network, Place
from maptools.analysis.records import UNLIMITED
from maptools.analysis.windows import conv_window, window_table
from maptools.analysis.workload import Tile
from maptools.v1.analysis_pb2 import BufferKind, BufferShortfall
from maptools.v1.chip_pb2 import TileBuffers

# The fields of TileBuffers, and the pixels that a tile holds beside each buffer, in registers.
KINDS = {"window": 0, "pool": 0, "merge": 1, "gather": 1}


def total_values(buffers: TileBuffers) -> int:
    return sum(getattr(buffers, kind) for kind in KINDS)


def kind_name(kind: BufferKind.ValueType) -> str:
    return BufferKind.Name(kind).removeprefix("BUFFER_KIND_").lower()


def sizes_for(network: Network, peaks: NDArray[np.int64]) -> list[TileBuffers]:
    """Return the buffers that hold each queue's peak."""
    sizes = [TileBuffers(window=0, pool=0, merge=0, gather=0) for _ in network.work.tiles]
    for place, peak in zip(network.places, peaks.tolist(), strict=True):
        buffers, values = sizes[place.tile], (peak - KINDS[place.buffer]) * place.channels
        if place.buffer == "window":
            buffers.window += values
            buffers.window_parts.append(values)
        else:
            # Partial sums add up in place, so a tile's merge queues share their room.
            setattr(buffers, place.buffer, max(getattr(buffers, place.buffer), values))
    for buffers in sizes:
        if len(buffers.window_parts) == 1:
            buffers.ClearField("window_parts")
    return sizes


def size_at(place: Place, buffers: TileBuffers) -> int | None:
    """Return the values that a queue may fill; None if they are unlimited."""
    if place.buffer == "window" and buffers.window_parts:
        return buffers.window_parts[place.stream]
    given = buffers.HasField(place.buffer)  # type: ignore[arg-type]
    return getattr(buffers, place.buffer) if given else None


def capacities_of(places: Sequence[Place], sizes: Sequence[TileBuffers]) -> NDArray[np.int64]:
    """Return the pixels that each queue has room for."""
    capacities = np.full(len(places), UNLIMITED, np.int64)
    for number, place in enumerate(places):
        if (values := size_at(place, sizes[place.tile])) is not None:
            capacities[number] = min(values // place.channels + KINDS[place.buffer], UNLIMITED)
    return capacities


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


def share_out(chip: TileBuffers, tile: Tile, needed: TileBuffers) -> TileBuffers:
    """Return the chip's buffers, with the window buffer divided among the tile's cast inputs.

    Each gets room for one window, and of the rest in proportion to what more it needs.
    """
    buffers = TileBuffers()
    buffers.CopyFrom(chip)
    if chip.HasField("window") and needed.window_parts:
        table = window_table(conv_window(tile.message.config.op.conv))
        span = min(int((table[:, 0] - table[:, 1]).max()), chip.window // sum(tile.stored_channels))
        least = [span * channels for channels in tile.stored_channels]
        more = [need - part for need, part in zip(needed.window_parts, least, strict=True)]
        weights = more if any(more) else tile.stored_channels
        spare = chip.window - sum(least)
        buffers.window_parts.extend(
            part + spare * weight // sum(weights)
            for part, weight in zip(least, weights, strict=True)
        )
    return buffers

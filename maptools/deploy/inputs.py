"""A tile's inputs as a runtime sees them: by virtual channel, and no longer by connection."""

from collections.abc import Sequence
from typing import Any

from maptools.core.format import needs_unsigned
from maptools.v1.ctg_pb2 import CTGTile, SourcePart, StreamSource
from maptools.v1.deployment_pb2 import AssembledInput, DeployedTile, InputPart, TileInput
from maptools.v1.graph_pb2 import Bridge
from maptools.v1.mapping_pb2 import Mapping


class Inputs:
    """Many tiles read the same, so each different set of inputs is translated once."""

    def __init__(
        self, mapping: Mapping, bridges: Sequence[Bridge], channels: dict[int, int]
    ) -> None:
        self._mapping, self._bridges, self._channels = mapping, bridges, channels
        self._connections = {connection.id: connection for connection in mapping.ctg.connections}
        self._known: dict[tuple[bytes | None, ...], bytes] = {}

    def encoded(self, tile: CTGTile) -> bytes:
        """Return a DeployedTile that has only this tile's inputs."""
        gather = tile.gather_input if tile.HasField("gather_input") else None
        key = tuple(given and given.SerializeToString() for given in (gather, *tile.cast_inputs))
        if key not in self._known:
            self._known[key] = DeployedTile(
                cast_inputs=self._read_alike(tile.cast_inputs),
                gather_input=self._read_alike([gather])[0] if gather else None,
            ).SerializeToString()
        return self._known[key]

    def _read_alike(self, streams: Sequence[StreamSource]) -> list[TileInput]:
        tops = [self._top(part) for each in streams for part in each.assembled.parts or [each]]
        inputs = list(map(self._input, streams))
        for each in inputs:
            each.is_unsigned = needs_unsigned(max(tops), self._mapping)
        return inputs

    def _input(self, stream: StreamSource) -> TileInput:
        if not stream.HasField("assembled"):
            return TileInput(**self._source(stream))
        parts = [InputPart(pixels=p.pixels, **self._source(p)) for p in stream.assembled.parts]
        return TileInput(assembled=AssembledInput(parts=parts))

    def _source(self, given: StreamSource | SourcePart) -> dict[str, Any]:
        if given.HasField("bridge"):
            return {"bridge": given.bridge}
        return {"virtual_channel": self._channels[given.connection]}

    def _top(self, given: StreamSource | SourcePart) -> int:
        if given.HasField("bridge"):
            return self._bridges[given.bridge].quant.max
        root = self._connections[given.connection].sources[0]
        return self._mapping.ctg.tiles[root].config.tqc.output_max

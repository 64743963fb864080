"""Whether each stream's bits are read as its source means them: signed, or unsigned."""

from collections.abc import Callable, Iterable, Iterator, Sequence

from maptools.v1.deployment_pb2 import DeployedTile, Deployment, TileInput
from maptools.verify.problems import Problems, Span, problem
from maptools.verify.ranges import carried, emitted, exceeds_signed
from maptools.verify.sources import parts_of
from maptools.verify.tiles import tile_label


def _joined(spans: Sequence[Span]) -> Span:
    return min((low for low, _ in spans), default=0), max((high for _, high in spans), default=0)


def check_marks(deployment: Deployment, sender: Callable[[DeployedTile, int], int]) -> Problems:
    """`sender` gives the index of the root that a tile hears on a virtual channel."""
    bits = deployment.precision.activation_bits

    def sources(tile: DeployedTile, streams: Iterable[TileInput]) -> Iterator[Span]:
        for part in (part for stream in streams for _, part in parts_of(stream)):
            if part.HasField("virtual_channel"):
                yield emitted(deployment.tiles[sender(tile, part.virtual_channel)].config.tqc)
            elif part.bridge < len(deployment.bridges):  # another check names a missing one
                yield carried(deployment.bridges[part.bridge])

    for index, tile in enumerate(deployment.tiles):
        gathers = [tile.gather_input] if tile.HasField("gather_input") else []
        for name, streams in ("cast_inputs", list(tile.cast_inputs)), ("gather_input", gathers):
            if not streams:
                continue
            # Floats have no range.
            values = _joined(list(sources(tile, streams))) if bits else (0, 0)
            unsigned = bits > 0 and exceeds_signed(values, bits)
            if unsigned and values[0] < 0:
                fault = f"which fit {bits} bits neither signed nor unsigned"
            elif any(stream.is_unsigned != unsigned for stream in streams):
                fault = f"which must be marked as {'unsigned' if unsigned else 'signed'}"
            else:
                continue
            message = f"{tile_label(tile)} gets values in {list(values)} at its {name}, {fault}"
            yield problem("wrong_quantization", f"deployment.tiles[{index}].{name}", message)

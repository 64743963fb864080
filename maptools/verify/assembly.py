"""Each input gets just the pixels that its tile needs, from roots that compute them."""

from collections.abc import Sequence

from maptools.v1.ctg_pb2 import CTG, CTGTile, StreamSource
from maptools.verify.connections import CAST, carried_area, inputs_of
from maptools.verify.operators import size_of
from maptools.verify.pixels import Area, Footprint, distance, pixel_label
from maptools.verify.problems import Problems, first_flaw, problem
from maptools.verify.sources import parts_of
from maptools.verify.tiles import tile_label


def check_assembly(ctg: CTG, footprints: Sequence[Footprint]) -> Problems:
    """Check inputs whose sources are the right layers and bridges, so of the right size."""
    # Many tiles of a layer need the same pixels from the same sources.
    sound: set[tuple[int, int, Area, bytes]] = set()
    for index, (tile, footprint) in enumerate(zip(ctg.tiles, footprints, strict=True)):
        layer = tile.id.layer
        for kind, path, stream in inputs_of(tile):
            needed = footprint.read if kind == CAST else footprint.summed
            if (key := (layer, kind, needed, stream.SerializeToString())) in sound:
                continue
            conv, field = tile.config.op.conv, f"ctg.tiles[{index}].{path}"
            picture = Area.whole(size_of(conv.input_size if kind == CAST else conv.output_size))
            if found := list(_check_input(ctg, tile, stream, picture, needed, field)):
                yield from found
            else:
                sound.add(key)


def _check_input(
    ctg: CTG, tile: CTGTile, stream: StreamSource, picture: Area, needed: Area, field: str
) -> Problems:
    label = f"{field.rpartition('.')[2]} of {tile_label(tile)}"
    is_assembled, areas = stream.HasField("assembled"), []
    for path, part in parts_of(stream):
        area = picture if isinstance(part, StreamSource) else Area.of(part.pixels)
        areas.append(area)
        if part.HasField("connection"):
            connection = ctg.connections[part.connection]
            if (carried := carried_area(connection, ctg)) != area:
                sender = tile_label(ctg.tiles[connection.sources[0]])
                message = f"{label} expects {area} from {sender}, which sends it {carried}"
                yield problem("wrong_stream", field + path, message)
                return
    # An empty part of a bridge is the only part, so it leaves a flaw.
    if flaw := first_flaw(areas, needed):
        pixel = pixel_label(*flaw.point)
        if not flaw.is_surplus:
            fault = f"does not bring {pixel}"
        elif distance(flaw.point, needed):
            fault = f"brings {pixel}, which the tile does not need"
        else:
            fault = f"brings {pixel} twice"
        yield problem("wrong_stream", field, f"{label} {fault}; it must bring just {needed}")
    elif is_assembled and areas == [picture]:
        message = f"{label} is a whole picture from one source, which must not be assembled"
        yield problem("unexpected", f"{field}.assembled", message)

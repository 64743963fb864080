"""The CTG's connections agree with the inputs of its tiles, and their loads are true."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise

from maptools.v1.ctg_pb2 import CTG, Connection, ConnectionKind, CTGTile, SourcePart, StreamSource
from maptools.verify.device import brings_pixels
from maptools.verify.pixels import Area, footprint_of, output_picture, pack_of, pixel_label
from maptools.verify.problems import Problems, in_turn, known, listed, numbered, presence, problem
from maptools.verify.sources import parts_of
from maptools.verify.tiles import cluster_label, clusters_of, columns_of, is_root, tile_label

CAST = ConnectionKind.CONNECTION_KIND_CAST
GATHER = ConnectionKind.CONNECTION_KIND_GATHER
MERGE = ConnectionKind.CONNECTION_KIND_MERGE

_WORDS = {CAST: "cast", GATHER: "gather", MERGE: "merge"}


def connection_label(connection: Connection) -> str:
    return f"{_WORDS[connection.kind]} connection {connection.id}"


def carried_area(connection: Connection, ctg: CTG) -> Area:
    """Return the pixels of a cast or gather connection."""
    if connection.HasField("pixels"):
        return Area.of(connection.pixels)
    return output_picture(ctg.tiles[connection.sources[0]].config.op)


def load_of(connection: Connection, ctg: CTG) -> int:
    if connection.kind == MERGE:
        root = ctg.tiles[connection.targets[0]].config
        return footprint_of(root).crossbar_reads * math.prod(pack_of(root)) * root.xbar_num_ochan
    root = ctg.tiles[connection.sources[0]].config
    return math.prod(carried_area(connection, ctg).size) * root.xbar_num_ochan


def inputs_of(tile: CTGTile) -> Iterator[tuple[ConnectionKind.ValueType, str, StreamSource]]:
    """Give the kind, the field and the source of each input."""
    for index, stream in enumerate(tile.cast_inputs):
        yield CAST, f"cast_inputs[{index}]", stream
    if tile.HasField("gather_input"):
        yield GATHER, "gather_input", tile.gather_input


def check_connections(ctg: CTG) -> Problems:
    return in_turn(
        numbered((entry.id for entry in ctg.connections), "ctg.connections", "connection"),
        _check_ends(ctg),
        _check_merges(ctg),
        _check_pixels(ctg),
        _check_inputs(ctg),
        _check_parts(ctg),
        _check_readers(ctg),
        _check_loads(ctg),
    )


def _check_ends(ctg: CTG) -> Problems:
    for connection in ctg.connections:
        field, label = f"ctg.connections[{connection.id}]", f"connection {connection.id}"
        kinds = ConnectionKind.DESCRIPTOR
        yield from known(kinds, connection.kind, f"{field}.kind", f"the kind of {label}")
        single = "targets" if connection.kind == MERGE else "sources"
        for name in ("sources", "targets"):
            ends = getattr(connection, name)
            if not ends or any(one >= other for one, other in pairwise([*ends, len(ctg.tiles)])):
                message = f"the {name} of {label} are {listed(ends)}, not rising indices of tiles"
                yield problem("wrong_connection", f"{field}.{name}", message)
            elif name == single and (len(ends) > 1 or not is_root(ctg.tiles[ends[0]])):
                message = f"the {name} of {label} must be one tile, the root of a cluster"
                yield problem("wrong_connection", f"{field}.{name}", message)


def _check_merges(ctg: CTG) -> Problems:
    waiting = {cluster[0]: cluster[1:] for cluster in clusters_of(ctg.tiles) if len(cluster) > 1}
    for connection in ctg.connections:
        root = connection.targets[0]
        if connection.kind == MERGE and list(connection.sources) != list(waiting.pop(root, ())):
            message = (
                f"{connection_label(connection)} is not the one merge of the other tiles of "
                f"{cluster_label(ctg.tiles[root])}"
            )
            yield problem("wrong_connection", f"ctg.connections[{connection.id}].sources", message)
    for root in waiting:
        message = f"{cluster_label(ctg.tiles[root])} has no merge connection"
        yield problem("wrong_connection", "ctg.connections", message)


def _check_pixels(ctg: CTG) -> Problems:
    for connection in ctg.connections:
        field, label = f"ctg.connections[{connection.id}]", connection_label(connection)
        if connection.kind == MERGE:
            yield from presence(connection, "pixels", False, field, label)
            continue
        root, area = ctg.tiles[connection.sources[0]], carried_area(connection, ctg)
        sent = footprint_of(root.config).sent
        if root.HasField("sums_output"):
            message = f"{tile_label(root)} has only partial sums, and sends them on {label}"
            yield problem("wrong_connection", f"{field}.sources", message)
        elif 0 in area.size:
            message = f"{tile_label(root)} sends no pixels on {label}"
            yield problem("wrong_connection", f"{field}.pixels", message)
        elif stray := area.stray_pixel(sent):
            message = (
                f"{tile_label(root)} sends {pixel_label(*stray)} on {label}, "
                f"and computes only {sent}"
            )
            yield problem("wrong_connection", f"{field}.pixels", message)
        elif connection.HasField("pixels") and area == output_picture(root.config.op):
            message = f"{label} carries the whole picture, so it must not have pixels"
            yield problem("unexpected", f"{field}.pixels", message)


def _check_inputs(ctg: CTG) -> Problems:
    kinds = [connection.kind for connection in ctg.connections]
    for index, tile in enumerate(ctg.tiles):
        seen = set()
        for kind, path, stream in inputs_of(tile):
            for inner, part in parts_of(stream) or [("", StreamSource())]:
                if part.HasField("bridge"):
                    source = f"bridge {part.bridge}"
                    sound = part.bridge < len(ctg.bridges) and brings_pixels(
                        ctg.bridges[part.bridge]
                    )
                elif part.HasField("connection"):
                    number, source = part.connection, f"connection {part.connection}"
                    sound = number < len(kinds) and kinds[number] == kind
                else:
                    source, sound = "nothing", False
                if not sound or (kind, source) in seen:
                    fault = "twice" if sound else "which cannot feed it"
                    message = f"takes a {_WORDS[kind]} input from {source}, {fault}"
                    field = f"ctg.tiles[{index}].{path}{inner}"
                    yield problem("wrong_stream", field, f"{tile_label(tile)} {message}")
                seen.add((kind, source))


def _check_parts(ctg: CTG) -> Problems:
    for index, tile in enumerate(ctg.tiles):
        for _, path, stream in inputs_of(tile):
            if stream.HasField("assembled") and (fault := _mixture(stream.assembled.parts, ctg)):
                message = f"{path} of {tile_label(tile)} is assembled from {fault}"
                yield problem("wrong_stream", f"ctg.tiles[{index}].{path}.assembled", message)


def _mixture(parts: Sequence[SourcePart], ctg: CTG) -> str | None:
    """Say why the parts do not make one stream."""
    if any(part.HasField("bridge") for part in parts):
        return "a bridge and something else" if len(parts) > 1 else None
    roots = sorted(ctg.connections[part.connection].sources[0] for part in parts)
    for one, other in pairwise(ctg.tiles[index] for index in roots):
        if one.id == other.id:
            return f"two parts of {tile_label(one)}"
        if (one.id.layer, columns_of(one)) != (other.id.layer, columns_of(other)):
            return f"{tile_label(one)} and {tile_label(other)}, which differ in layer or channels"
    return None


def _check_readers(ctg: CTG) -> Problems:
    readers: dict[int, set[int]] = defaultdict(set)
    for index, tile in enumerate(ctg.tiles):
        for _, _, stream in inputs_of(tile):
            for _, part in parts_of(stream):
                if part.HasField("connection"):
                    readers[part.connection].add(index)
    senders = set()
    for connection in ctg.connections:
        if connection.kind == MERGE:
            continue
        field, label = f"ctg.connections[{connection.id}]", connection_label(connection)
        if odd := readers[connection.id].symmetric_difference(connection.targets):
            tile, is_reader = ctg.tiles[min(odd)], min(odd) in readers[connection.id]
            fault = (
                "reads {}, and is no target" if is_reader else "is a target of {}, but no reader"
            )
            message = f"{tile_label(tile)} {fault.format(label)}"
            yield problem("wrong_connection", f"{field}.targets", message)
        area = carried_area(connection, ctg)
        if (key := (connection.kind, connection.sources[0], area)) in senders:
            source = tile_label(ctg.tiles[connection.sources[0]])
            message = f"{label} is the second of its kind from {source} for {area}"
            yield problem("duplicate", field, message)
        senders.add(key)


def _check_loads(ctg: CTG) -> Problems:
    for connection in ctg.connections:
        load = load_of(connection, ctg)
        if connection.load != load:
            message = (
                f"{connection_label(connection)} has load {connection.load:,}, "
                f"and its source emits {load:,} values"
            )
            yield problem("wrong_figure", f"ctg.connections[{connection.id}].load", message)

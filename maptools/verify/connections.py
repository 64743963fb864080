"""The CTG's connections agree with the inputs of its tiles, and their loads are true."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise

from maptools.v1.ctg_pb2 import CTG, Connection, ConnectionKind, CTGTile, StreamSource
from maptools.v1.graph_pb2 import Bridge
from maptools.verify.device import is_inbound
from maptools.verify.operators import output_size, size_of
from maptools.verify.problems import Problems, in_turn, known, listed, numbered, problem
from maptools.verify.tiles import cluster_label, clusters_of, is_root, tile_label

CAST = ConnectionKind.CONNECTION_KIND_CAST
GATHER = ConnectionKind.CONNECTION_KIND_GATHER
MERGE = ConnectionKind.CONNECTION_KIND_MERGE

_WORDS = {CAST: "cast", GATHER: "gather", MERGE: "merge"}


def connection_label(connection: Connection) -> str:
    return f"{_WORDS[connection.kind]} connection {connection.id}"


def load_of(kind: int, source: CTGTile) -> int:
    op = source.config.op
    size = size_of(op.conv.output_size) if kind == MERGE else output_size(op)
    return math.prod(size) * source.config.xbar_num_ochan


def inputs_of(tile: CTGTile) -> Iterator[tuple[ConnectionKind.ValueType, str, StreamSource]]:
    """Give the kind, the field and the source of each input."""
    for index, stream in enumerate(tile.cast_inputs):
        yield CAST, f"cast_inputs[{index}]", stream
    if tile.HasField("gather_input"):
        yield GATHER, "gather_input", tile.gather_input


def check_connections(ctg: CTG, bridges: Sequence[Bridge]) -> Problems:
    return in_turn(
        numbered((entry.id for entry in ctg.connections), "ctg.connections", "connection"),
        _check_ends(ctg),
        _check_merges(ctg),
        _check_inputs(ctg, bridges),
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


def _check_inputs(ctg: CTG, bridges: Sequence[Bridge]) -> Problems:
    for index, tile in enumerate(ctg.tiles):
        seen = set()
        for kind, path, stream in inputs_of(tile):
            if stream.HasField("bridge"):
                source = f"bridge {stream.bridge}"
                sound = stream.bridge < len(bridges) and is_inbound(bridges[stream.bridge])
            elif stream.HasField("connection"):
                number, source = stream.connection, f"connection {stream.connection}"
                sound = number < len(ctg.connections) and ctg.connections[number].kind == kind
            else:
                source, sound = "nothing", False
            if not sound or (kind, source) in seen:
                fault = "twice" if sound else "which cannot feed it"
                message = f"{tile_label(tile)} takes a {_WORDS[kind]} input from {source}, {fault}"
                yield problem("wrong_stream", f"ctg.tiles[{index}].{path}", message)
            seen.add((kind, source))


def _check_readers(ctg: CTG) -> Problems:
    readers: dict[int, set[int]] = defaultdict(set)
    for index, tile in enumerate(ctg.tiles):
        for _, _, stream in inputs_of(tile):
            if stream.HasField("connection"):
                readers[stream.connection].add(index)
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
        if (connection.kind, connection.sources[0]) in senders:
            source = tile_label(ctg.tiles[connection.sources[0]])
            yield problem("duplicate", field, f"{label} is the second of its kind from {source}")
        senders.add((connection.kind, connection.sources[0]))


def _check_loads(ctg: CTG) -> Problems:
    for connection in ctg.connections:
        load = load_of(connection.kind, ctg.tiles[connection.sources[0]])
        if connection.load != load:
            message = (
                f"{connection_label(connection)} has load {connection.load:,}, "
                f"and its source emits {load:,} values"
            )
            yield problem("wrong_figure", f"ctg.connections[{connection.id}].load", message)

"""The tables, as rows of plain values. A figure whose stage has not run has no column."""

from collections import Counter
from collections.abc import Callable
from typing import Any

from google.protobuf.message import Message

from maptools.report.index import Index, kind_of, rows_used, steps_of
from maptools.v1.ctg_pb2 import CONNECTION_KIND_MERGE

Row = dict[str, Any]


def _figures(message: Message) -> Row:
    return {field.name: getattr(message, field.name) for field in message.DESCRIPTOR.fields}


def layers(index: Index) -> list[Row]:
    mapping, rows = index.mapping, []
    analyses = {figures.layer: figures for figures in mapping.analysis.layers}
    hop_loads: Counter[int] = Counter()
    for number, edges in index.trees.items():
        connection = index.connections[number]
        if connection.kind != CONNECTION_KIND_MERGE:
            hop_loads[index.names[connection.sources[0]].layer] += connection.load * len(edges)
    for layer in index.layers:
        conv, tiles = layer.config.conv, index.tiles_of[layer.id]
        row: Row = {
            "layer": layer.id,
            "name": layer.name,
            "steps": steps_of(layer),
            "input": f"{conv.input_channels}×{conv.input_size.height}×{conv.input_size.width}",
            "output_channels": conv.output_channels,
            "segment": layer.segment,
        }
        if tiles:
            row["tiles"] = len(tiles)
            row["crossbar_share"] = sum(index.used_share(index.tiles[n]) for n in tiles) / len(
                tiles
            )
        if mapping.HasField("routing"):
            row["hop_load"] = hop_loads[layer.id]
        rows.append(row | (_figures(analyses[layer.id]) if layer.id in analyses else {}))
    return rows


def tiles(index: Index) -> list[Row]:
    mapping, rows = index.mapping, []
    for number, (name, tile) in enumerate(zip(index.names, index.tiles, strict=True)):
        row: Row = {**name._asdict(), "name": index.layers[name.layer].name}
        row |= index.positions[number]._asdict() if index.positions else {}
        row |= {"rows": rows_used(tile), "columns": tile.config.xbar_num_ochan}
        row["crossbar_share"] = index.used_share(tile)
        if mapping.analysis.tiles:
            buffers = mapping.deployment.tiles[number].buffers
            row |= _figures(mapping.analysis.tiles[number])
            for kind in ("window", "pool", "merge", "gather"):
                row[f"{kind}_buffer"] = getattr(buffers, kind)
        rows.append(row)
    return rows


def connections(index: Index) -> list[Row]:
    rows = []
    for connection in index.connections:
        merges = connection.kind == CONNECTION_KIND_MERGE
        root = index.names[(connection.targets if merges else connection.sources)[0]]
        row: Row = {
            "connection": connection.id,
            "kind": kind_of(connection),
            "root": str(root),
            "name": index.layers[root.layer].name,
            "other_tiles": len(connection.sources if merges else connection.targets),
            "load": connection.load,
        }
        if route := index.routes.get(connection.id):
            row["links"] = len(route.edges)
            row["hop_load"] = None if merges else connection.load * len(route.edges)
            row["virtual_channel"] = None if merges else route.virtual_channel
        rows.append(row)
    return rows


def host_operators(index: Index) -> list[Row]:
    return [
        {"segment": e.segment, "name": e.op.name, "op_type": e.op.op_type, "reason": e.reason}
        for e in index.mapping.host_graph.operators
    ]


TABLES: dict[str, Callable[[Index], list[Row]]] = {
    "layers": layers,
    "tiles": tiles,
    "connections": connections,
    "host-operators": host_operators,
}
# The header of a table with no rows.
LEAST_COLUMNS = {
    "layers": ("layer", "name", "steps", "input", "output_channels", "segment"),
    "tiles": ("layer", "cluster", "block", "index", "name"),
    "connections": ("connection", "kind", "root", "name", "other_tiles", "load"),
    "host-operators": ("segment", "name", "op_type", "reason"),
}

"""The tables, as rows of plain values. A figure whose stage has not run has no column."""

from collections import Counter
from collections.abc import Callable
from typing import Any

from google.protobuf.message import Message

from maptools.core.regions import Rect
from maptools.report.index import Index, kind_of, size_text, steps_of
from maptools.v1.ctg_pb2 import CONNECTION_KIND_MERGE

Row = dict[str, Any]

_SIDES = ("top", "left", "height", "width")


def _figures(message: Message) -> Row:
    return {field.name: getattr(message, field.name) for field in message.DESCRIPTOR.fields}


def _rectangle(name: str, pixels: Rect | None) -> Row:
    sides = _figures(pixels.to_message()) if pixels else dict.fromkeys(_SIDES)
    return {f"{name}_{side}": value for side, value in sides.items()}


def _replication(index: Index, layer: int) -> Row:
    """A layer's clusters may differ, so these are the most copies and reads, and every pack."""
    footprints = [index.footprints[number] for number in index.tiles_of[layer]]
    return {
        "copies": max(map(len, index.copies_of[layer].values())),
        "pack": " ".join(dict.fromkeys(size_text(footprint.pack) for footprint in footprints)),
        "reads_per_frame": max(footprint.reads for footprint in footprints),
    }


def layers(index: Index) -> list[Row]:
    mapping, rows = index.mapping, []
    analyses = {figures.layer: figures for figures in mapping.analysis.layers}
    hop_loads: Counter[int] = Counter()
    for number, route in index.routes.items():
        connection = index.connections[number]
        if connection.kind != CONNECTION_KIND_MERGE:
            hop_loads[index.names[connection.sources[0]].layer] += connection.load * len(
                route.edges
            )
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
            row["crossbar_share"] = sum(map(index.used_share, tiles)) / len(tiles)
        if mapping.HasField("routing"):
            row["hop_load"] = hop_loads[layer.id]
        row |= _figures(analyses[layer.id]) if layer.id in analyses else {}
        if tiles:
            row |= _replication(index, layer.id)
            row["programs"] = " ".join(dict.fromkeys(str(index.tiles[n].program) for n in tiles))
        rows.append(row)
    return rows


def tiles(index: Index) -> list[Row]:
    mapping, rows = index.mapping, []
    for number, (name, tile) in enumerate(zip(index.names, index.tiles, strict=True)):
        row: Row = {**name._asdict(), "name": index.layers[name.layer].name}
        row |= index.positions[number]._asdict() if index.positions else {}
        row |= {"rows": index.rows_used[number], "columns": index.columns_used(number)}
        row["crossbar_share"] = index.used_share(number)
        if mapping.analysis.tiles:
            buffers = mapping.deployment.tiles[number].buffers
            row |= _figures(mapping.analysis.tiles[number])
            for kind in ("window", "pool", "merge", "gather"):
                row[f"{kind}_buffer"] = getattr(buffers, kind)
        footprint = index.footprints[number]
        row |= _rectangle("region", footprint.region)
        row |= {"pack": size_text(footprint.pack), "reads_per_frame": footprint.reads}
        program = index.programs[tile.program]
        row |= {"program": program.number, "chip": program.chip, "phase": program.phase}
        rows.append(row | {"segment": tile.segment})
    return rows


def connections(index: Index) -> list[Row]:
    rows = []
    for connection in index.connections:
        merges = connection.kind == CONNECTION_KIND_MERGE
        root = index.names[index.roots[connection.id]]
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
        row |= _rectangle("pixels", None if merges else index.carried(connection))
        rows.append(row | {"program": index.program_of(connection)})
    return rows


def links(index: Index) -> list[Row]:
    return [
        {
            "kind": link.kind,
            **{f"from_{axis}": value for axis, value in link.edge.source._asdict().items()},
            **{f"to_{axis}": value for axis, value in link.edge.target._asdict().items()},
            "load": link.load,
            "connections": " ".join(map(str, link.connections)),
            "program": link.program,
        }
        for link in index.links
    ]


def host_operators(index: Index) -> list[Row]:
    return [
        {"segment": e.segment, "name": e.op.name, "op_type": e.op.op_type, "reason": e.reason}
        for e in index.mapping.host_graph.operators
    ]


TABLES: dict[str, Callable[[Index], list[Row]]] = {
    "layers": layers,
    "tiles": tiles,
    "connections": connections,
    "links": links,
    "host-operators": host_operators,
}
# The header of a table with no rows.
LEAST_COLUMNS = {
    "layers": ("layer", "name", "steps", "input", "output_channels", "segment"),
    "tiles": ("layer", "cluster", "block", "index", "name"),
    "connections": ("connection", "kind", "root", "name", "other_tiles", "load"),
    "links": ("kind", "from_x", "from_y", "to_x", "to_y", "load", "connections", "program"),
    "host-operators": ("segment", "name", "op_type", "reason"),
}

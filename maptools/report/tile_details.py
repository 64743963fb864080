"""What the page's panel says of each tile: its figures and its config."""

from functools import cache
from typing import Any

from google.protobuf import text_format
from google.protobuf.message import Message

from maptools.core.config_dicts import to_dict
from maptools.report.columns import lists, numbers, repeated, table, texts
from maptools.report.copies import divisions, outline
from maptools.report.index import Index, size_text
from maptools.support.text import printable
from maptools.support.units import with_prefix
from maptools.v1.operator_pb2 import OperatorConfig
from maptools.v1.tile_pb2 import InputChannelConfig, TileConfig

Lines = tuple[tuple[str, str], ...]


def tile_details(index: Index) -> dict[str, Any]:
    every, analyzed = range(len(index.tiles)), index.mapping.analysis.tiles
    busiest_out = dict.fromkeys(index.tile_numbers, 0)
    for link in index.links:
        if not link.merges and (source := (link.program, link.edge.source)) in busiest_out:
            busiest_out[source] = max(busiest_out[source], link.load)
    peak = max(index.mapping.summary.peak_load, 1)
    # A picture of regions on the page is named for its first root.
    pictures = {
        index.names[root][:2]: roots[0]
        for layer in index.copies_of
        for roots in divisions(index, layer).values()
        for root in roots
    }
    is_copy = [tile.config.HasField("region") for tile in index.tiles]
    return table(
        id=lists(index.names),
        program=numbers(tile.program for tile in index.tiles),
        used=repeated(round(index.used_share(n), 4) for n in every),
        busy=repeated(round(analyzed[n].busy_share, 4) if analyzed else 0 for n in every),
        traffic=repeated(round(load / peak, 4) for load in busiest_out.values()),
        facts=lists([_facts(index, n) for n in every], repeated),
        config=lists(_configs(index), repeated),
        picture=repeated(pictures[index.names[n][:2]] if is_copy[n] else None for n in every),
        region=texts([outline(index.footprints[n].region) if is_copy[n] else "" for n in every]),
    )


def _configs(index: Index) -> list[tuple[Lines, Lines, Lines]]:
    """Return each config in three parts, of which each repeats over many tiles."""

    @cache
    def operator(encoded: bytes) -> Lines:
        return _lines(to_dict(OperatorConfig.FromString(encoded)))

    @cache
    def others(encoded: bytes) -> Lines:
        return _lines(to_dict(TileConfig.FromString(encoded)))

    @cache
    def rows(encoded: bytes) -> Lines:
        keys = to_dict(TileConfig(xbar_icfg=InputChannelConfig.FromString(encoded)))
        return _lines({key: keys[key] for key in ("xbar_icfg", "xbar_streams")})

    configs = []
    for tile in index.tiles:
        rest = TileConfig()
        rest.CopyFrom(tile.config)
        op, reading = rest.op.SerializeToString(), rest.xbar_icfg.SerializeToString()
        rest.ClearField("op")
        rest.ClearField("xbar_icfg")
        configs.append((operator(op), others(rest.SerializeToString()), rows(reading)))
    return configs


def _lines(config: dict[str, Any]) -> Lines:
    return tuple((key, _text(value)) for key, value in config.items())


def _text(value: object) -> str:
    if isinstance(value, Message):
        value = text_format.MessageToString(value, as_one_line=True)
    return printable(str(value))


def _facts(index: Index, number: int) -> list[tuple[str, str]]:
    mapping, tile = index.mapping, index.tiles[number]
    crossbar = mapping.chip.crossbar
    used = (
        f"{index.rows_used[number]}×{index.columns_used(number)} of {crossbar.rows}×{crossbar.cols}"
    )
    footprint = index.footprints[number]
    each = f", of {size_text(footprint.pack)} pixels each" if footprint.pack_pixels > 1 else ""
    facts = [("crossbar", used), ("reads", f"{footprint.reads:,} an image{each}")]
    if tile.HasField("sums_input"):
        facts.append(("cut cluster", "adds the partial sums of the piece before"))
    if tile.HasField("sums_output"):
        facts.append(("cut cluster", "hands its partial sums to the next piece"))
    if tile.config.HasField("region"):
        facts += [("its region", str(footprint.region)), ("its input", str(footprint.read))]
    if mapping.analysis.tiles:
        figures, buffers = mapping.analysis.tiles[number], mapping.deployment.tiles[number].buffers
        facts.append(("busy", f"{figures.busy_share:.1%}"))
        facts.append(("energy", f"{with_prefix(figures.energy_joules_per_frame, 'J')} a frame"))
        for kind in ("window", "pool", "merge", "gather"):
            if size := getattr(buffers, kind):
                facts.append((f"{kind} buffer", f"{size:,} values"))
    return facts

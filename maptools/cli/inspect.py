"""maptools inspect"""

import json
from pathlib import Path

import click
from google.protobuf.message import Message

from maptools.cli.arguments import FILE, Sizes
from maptools.cli.terminal import print_table, print_warnings
from maptools.core import LogicalTile, load, to_dict
from maptools.core.errors import ArtifactError
from maptools.core.regions import Rect
from maptools.core.tile_inputs import parts_of
from maptools.core.tile_lookup import find_tile
from maptools.pipeline.summary import is_stale
from maptools.report.overview import overview
from maptools.report.programs import list_programs
from maptools.report.signal import basis, subject, worst_channel
from maptools.support.proto_json import as_json
from maptools.support.text import printable
from maptools.support.units import plain
from maptools.v1.ctg_pb2 import StreamSource
from maptools.v1.deployment_pb2 import TileInput
from maptools.v1.geometry_pb2 import Rectangle
from maptools.v1.mapping_pb2 import Mapping
from maptools.v1.signal_pb2 import TensorSignal
from maptools.verbs import inspect


@click.command()
@click.argument("artifact", type=FILE)
@click.option("--json", "in_json", is_flag=True, help="Print JSON.")
@click.option("--tile", type=Sizes(4), metavar="L,C,B,I", help="One tile's config and tables.")
@click.option("--signal", is_flag=True, help="The signal that each output and layer keeps.")
def command(artifact: Path, in_json: bool, tile: tuple[int, ...] | None, signal: bool) -> None:
    """Print the summary, the programs, the copies and what stayed on the host, or one tile."""
    if tile and signal:
        raise click.UsageError("give --tile or --signal, not both")
    opened = load(artifact, check_digest=False)
    mapping = opened.mapping
    if tile:
        _print_tile(mapping, LogicalTile(*tile), in_json)
        return
    if signal:
        _print_signal(mapping, in_json)
        return
    summary = inspect(opened)
    print_warnings(mapping)
    if is_stale(mapping):
        text = f"{artifact} was edited after its figures were stored; compile it to renew them"
        click.echo(f"warning: {printable(text)}", err=True)
    if in_json:
        click.echo(json.dumps(as_json(summary), indent=2))
        return
    mapping.summary.CopyFrom(summary)
    print_table(overview(mapping))
    _print_programs(mapping)
    _print_replication(mapping)
    if mapping.host_graph.operators:
        click.echo("\nhost operators")
        rows = [
            (e.segment, e.op.name, e.op.op_type, e.reason) for e in mapping.host_graph.operators
        ]
        print_table([("segment", "name", "type", "reason"), *rows], indent="  ")


def _print_programs(mapping: Mapping) -> None:
    programs = list_programs(mapping)
    if len(programs) == 1:
        return
    rows = [
        (
            p.number,
            p.chip,
            p.phase,
            p.tiles,
            p.layers_text,
            plain(p.frames_per_second) if p.frames_per_second else "",
        )
        for p in programs
    ]
    header = "program", "chip", "phase", "tiles", "layers", "frames/s alone"
    # The later columns come with later stages.
    known = 6 if any(row[5] for row in rows) else 5 if programs[0].tiles else 3
    click.echo("\nprograms")
    print_table([row[:known] for row in (header, *rows)], indent="  ")


def _print_replication(mapping: Mapping) -> None:
    names = {layer.id: layer.name for layer in mapping.device_graph.operators}
    rows = [
        (
            plan.layer,
            names.get(plan.layer, ""),
            f"{plan.channels.first} to {plan.channels.end - 1}",
            (len(plan.row_cuts) + 1) * (len(plan.column_cuts) + 1),
            f"{len(plan.row_cuts) + 1}x{len(plan.column_cuts) + 1}",
            f"{plan.pack.height}x{plan.pack.width}",
        )
        for plan in mapping.replication.clusters
    ]
    if rows:
        click.echo("\ncopies and packs")
        print_table([("layer", "name", "channels", "copies", "grid", "pack"), *rows], indent="  ")


def _print_signal(mapping: Mapping, in_json: bool) -> None:
    if not mapping.adc_calibration.HasField("signal"):
        raise ArtifactError(
            "the artifact holds no measured signal; compile the ONNX file, through all stages, "
            "with `--quantize BITS --calibration DATA`"
        )
    signal = mapping.adc_calibration.signal
    print_warnings(mapping)
    if in_json:
        click.echo(json.dumps(as_json(signal), indent=2))
        return
    names = {layer.id: layer.name for layer in mapping.device_graph.operators}

    def ratios(entry: TensorSignal) -> tuple[str, str]:
        return f"{entry.integers.snr_db:8.1f}", f"{entry.adcs.snr_db:6.1f}"

    click.echo(f"signal over noise in dB, {basis(mapping)}\n")
    outputs = [
        (subject(e), *ratios(e), worst_channel(e.integers), worst_channel(e.adcs))
        for e in signal.outputs
    ]
    worst = "worst channel in integers", "through ADCs"
    print_table([("output", "integers", "  ADCs", *worst), *outputs])
    click.echo()
    layers = [(e.layer, names.get(e.layer, ""), *ratios(e)) for e in signal.layers]
    print_table([("layer", "name", "integers", "  ADCs"), *layers])


def _print_tile(mapping: Mapping, name: LogicalTile, in_json: bool) -> None:
    tile, router = find_tile(mapping, name)
    if in_json:
        parts = {"tile": as_json(tile), "router": as_json(router) if router else None}
        click.echo(json.dumps(parts, indent=2))
        return
    rows: list[tuple[str, object]] = [("tile", str(name))]
    if len(programs := list_programs(mapping)) > 1 or tile.program:
        place = "".join(f", {p.place}" for p in programs if p.number == tile.program)
        rows.append(("program", f"{tile.program}{place}"))
    rows += to_dict(tile.config).items()
    for message in (tile, router) if router else (tile,):
        for field, value in message.ListFields():
            if field.name not in ("id", "config", "program") and (
                message is tile or field.name != "position"
            ):
                rows += [(field.name, item) for item in (value if field.is_repeated else [value])]
    print_table(line for key, value in rows for line in _lines(key, value))


def _lines(key: str, value: object) -> list[tuple[str, str]]:
    if isinstance(value, StreamSource | TileInput) and value.HasField("assembled"):
        parts = parts_of(value, Rect.whole((0, 0)))
        lines = [("", f"  {part.kind} {part.number}: {part.pixels}") for part in parts]
        return [(key, "assembled from"), *lines]
    return [(key, _one_line(value))]


def _one_line(value: object) -> str:
    if isinstance(value, Rectangle):
        return str(Rect.from_message(value))
    if isinstance(value, Message):
        return json.dumps(as_json(value))[1:-1].replace('"', "").replace("PORT_", "")
    return str(value)

"""The short table that ends `compile`, starts `inspect`, and stands in a notebook."""

from collections import Counter

from maptools.core.enums import enum_word
from maptools.core.shapes import images_per_frame, pixels
from maptools.core.stage_table import STAGES, stages_done
from maptools.report.array import describe_array
from maptools.report.cuts import bridge_load
from maptools.report.limit import find_limit
from maptools.report.programs import arrangement, batch, list_programs
from maptools.report.signal import signal_rows
from maptools.report.ties import bottleneck_tie
from maptools.support.units import counted, plain, with_prefix
from maptools.v1.graph_pb2 import BRIDGE_DIRECTION_TO_HOST
from maptools.v1.mapping_pb2 import Mapping
from maptools.v1.quant_pb2 import CALIBRATION_SOURCE_RANDOM, CalibrationMethod

_MOST_HOST_TYPES = 6
_MOST_LAYERS = 2
_MOST_PROGRAMS = 8


def overview(mapping: Mapping) -> list[tuple[str, str]]:
    parts = _system, _device, _programs, _fit, _traffic, _split, _cuts, _costs
    rows = [row for part in parts for row in part(mapping)]
    if mapping.HasField("quantization"):
        used = mapping.quantization
        data = (
            "random data"
            if used.source == CALIBRATION_SOURCE_RANDOM
            else counted(used.samples, "sample")
        )
        method = enum_word(CalibrationMethod.DESCRIPTOR, used.method)
        bits = f"{used.weight_bits}-bit weights, {used.activation_bits}-bit activations"
        rows.append(("integers", f"{bits} ({method} on {data})"))
        rows += signal_rows(mapping)
    if (done := stages_done(mapping)) < len(STAGES):
        rows.append(("last stage", STAGES[done - 1].name if done else "none"))
    return rows


def _percent(share: float) -> str:
    """Only all is 100.0%, and only nothing is 0.0%."""
    if 0 < share < 0.001:
        return "under 0.1%"
    return "over 99.9%" if 0.999 < share < 1 else f"{share:.1%}"


def on_meshes(mapping: Mapping, width: int, height: int) -> str:
    each = " for each program" if len(list_programs(mapping)) > 1 else ""
    return f"on a {width}x{height} mesh{each}"


def _speed(mapping: Mapping, rate: float, latency: float, frames: int = 0) -> str:
    text = f"{plain(rate)} frames/s, latency {with_prefix(latency, 's')}"
    return text + (f" for a batch of {frames:,}" if frames > 1 else "") + _images(mapping)


def _images(mapping: Mapping) -> str:
    images = images_per_frame(mapping)
    return f", with {images:,} images a frame" if images > 1 else ""


def _system(mapping: Mapping) -> list[tuple[str, str]]:
    analysis, system = mapping.analysis, mapping.analysis.system
    if limit := find_limit(mapping):
        speed = _speed(mapping, system.frames_per_second, system.latency_seconds, batch(mapping))
        return [("system", speed), ("limited by", "".join(limit))]
    if analysis.HasField("system") and mapping.summary.tiles and not analysis.simulated:
        return [("system", "not timed, as the device's rate was not simulated")]
    return []


def _device(mapping: Mapping) -> list[tuple[str, str]]:
    summary, analysis = mapping.summary, mapping.analysis
    if not mapping.HasField("analysis") or not summary.tiles:
        return []
    speed = _speed(mapping, summary.frames_per_second, summary.latency_seconds)
    if not analysis.simulated:
        speed = f"at most {plain(analysis.bound_frames_per_second)} frames/s{_images(mapping)}"
    return [("device only", speed), ("bottleneck", _bottleneck(mapping))]


def _programs(mapping: Mapping) -> list[tuple[str, str]]:
    tiles = [program.tiles for program in list_programs(mapping)]
    if len(tiles) == 1:
        return []
    text = f"{len(tiles):,}, {arrangement(mapping)}"
    if min(tiles) == max(tiles):
        text += f"; {counted(tiles[0], 'tile')} each" if tiles[0] else ""
    elif len(tiles) <= _MOST_PROGRAMS:
        text += f"; {' + '.join(map(str, tiles))} tiles"
    else:
        text += f"; {min(tiles):,} to {max(tiles):,} tiles each"
    return [("programs", text)]


def _fit(mapping: Mapping) -> list[tuple[str, str]]:
    if not mapping.HasField("ctg"):
        return []
    summary, crossbar = mapping.summary, mapping.chip.crossbar
    tiles = f"{summary.tiles} of {crossbar.rows}x{crossbar.cols}"
    if mapping.HasField("layout"):
        tiles += f", {on_meshes(mapping, summary.mesh_width, summary.mesh_height)}"
    rows = [("tiles", tiles), *zip(("array", ""), _array(mapping), strict=False)]
    rows.append(("utilization", f"{_percent(summary.utilization)} of their cells"))
    if summary.reads_per_frame:
        reads = f"{summary.reads_per_frame:,} an image on the busiest crossbar"
        rows.append(
            ("reads", f"{reads}; {_percent(summary.mac_utilization)} of peak multiply-adds")
        )
    if plans := mapping.replication.clusters:
        copied = counted(len({p.layer for p in plans if p.row_cuts or p.column_cuts}), "layer")
        packed = len({p.layer for p in plans if pixels(p.pack) > 1})
        rows.append(("replication", f"{copied} copied, {packed} packed"))
    return rows


def _array(mapping: Mapping) -> list[str]:
    try:
        return describe_array(mapping)
    except ArithmeticError:  # `inspect` also shows unsound artifacts
        return []


def _against(load: int, bound: int) -> str:
    ratio = f", {load / bound:.2f} x its bound of {with_prefix(bound)}" if bound else ""
    return with_prefix(load) + ratio


def _traffic(mapping: Mapping) -> list[tuple[str, str]]:
    if not mapping.HasField("routing"):
        return []
    summary = mapping.summary
    return [
        ("hop load", _against(summary.hop_load, summary.hop_load_bound)),
        ("peak link load", _against(summary.peak_load, summary.peak_load_bound)),
        ("virtual channels", str(summary.virtual_channels)),
    ]


def _split(mapping: Mapping) -> list[tuple[str, str]]:
    if not mapping.HasField("device_graph"):
        return []
    summary = mapping.summary
    types = Counter(entry.op.op_type for entry in mapping.host_graph.operators).most_common()
    named = [f"{count} {op_type}" for op_type, count in types[:_MOST_HOST_TYPES]]
    if others := sum(count for _, count in types[_MOST_HOST_TYPES:]):
        named.append(f"{others} others")
    besides = ", besides the cuts between phases" if summary.phases > 1 else ""
    bridges = counted(summary.bridges, "bridge")
    segments = counted(summary.device_segments, "segment")
    share = f"{_percent(summary.device_conv_share)} of Conv work"
    if summary.HasField("device_mac_share"):
        share = f"{_percent(summary.device_mac_share)} of multiply-adds"
    return [
        ("on the device", f"{share}, in {segments}"),
        ("on the host", ", ".join(named) or "nothing"),
        ("host bus", f"{bridges}, {with_prefix(summary.bridge_load)} values an image{besides}"),
    ]


def _cuts(mapping: Mapping) -> list[tuple[str, str]]:
    cuts = [b for b in mapping.ctg.bridges if b.cut and b.direction == BRIDGE_DIRECTION_TO_HOST]
    load = with_prefix(sum(map(bridge_load, cuts)))
    return [("cuts", f"{len(cuts):,} between programs, {load} values an image")] if cuts else []


def _costs(mapping: Mapping) -> list[tuple[str, str]]:
    summary, analysis, system = mapping.summary, mapping.analysis, mapping.analysis.system
    if not mapping.HasField("analysis") or not summary.tiles:
        return []
    energy = with_prefix(summary.energy_joules_per_frame, "J")
    rows = [("cost", f"about {energy} a frame and {plain(summary.area_mm2)} mm2 (device only)")]
    if analysis.HasField("system") and summary.chips > 1:
        rows.append(
            ("chip links", f"about {with_prefix(system.chip_link_joules, 'J')} more a frame")
        )
    if len(system.phases) > 1:
        wear = f"{plain(system.writes_per_cell_and_frame)} writes a frame of the most used cell"
        memory = with_prefix(system.batch_memory_bytes, "B")
        rows += [
            ("writing", f"about {with_prefix(system.writing_joules, 'J')} more a frame; {wear}"),
            ("batch memory", f"{memory} on the host between phases"),
        ]
    if summary.tops_per_watt:
        tops = f"{plain(summary.tops)} TOPS, " if analysis.simulated else ""
        efficiency = f"about {plain(summary.tops_per_watt)} TOPS/W"
        rows.append(("throughput", f"{tops}{efficiency} (device only)"))
    if analysis.simulated:
        over = ", over all programs" if analysis.programs else ""
        rows.append(("buffers", f"{with_prefix(summary.buffer_values)} values{over}"))
    return rows


def _bottleneck(mapping: Mapping) -> str:
    text = mapping.analysis.bottleneck.description
    try:
        others, working = bottleneck_tie(mapping)
    except (ValueError, ArithmeticError, LookupError):  # `inspect` also shows unsound artifacts
        return f"{text}, and any part that ties with it"
    if others:
        text += f", tied with {others}"
    wanted = set(working)
    layers = [op.name for op in mapping.device_graph.operators if op.id in wanted]
    names = ", ".join(layers) if len(layers) <= _MOST_LAYERS else f"{len(layers)} layers"
    return text + (f", for {names}" if names else "")

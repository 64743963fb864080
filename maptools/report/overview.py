"""The short table that ends `compile`, starts `inspect`, and stands in a notebook."""

from collections import Counter

from maptools.core.enums import enum_word
from maptools.core.shapes import images_per_frame, pixels
from maptools.core.stage_table import STAGES, stages_done
from maptools.report.array import describe_array
from maptools.report.signal import signal_rows
from maptools.report.ties import find_ties
from maptools.support.units import counted, plain, with_prefix
from maptools.v1.mapping_pb2 import Mapping
from maptools.v1.quant_pb2 import CALIBRATION_SOURCE_RANDOM, CalibrationMethod

_MOST_HOST_TYPES = 6
_MOST_LAYERS = 2


def overview(mapping: Mapping) -> list[tuple[str, str]]:
    rows = [*_fit(mapping), *_traffic(mapping), *_split(mapping), *_analysis(mapping)]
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


def _fit(mapping: Mapping) -> list[tuple[str, str]]:
    if not mapping.HasField("ctg"):
        return []
    summary, crossbar = mapping.summary, mapping.chip.crossbar
    tiles = f"{summary.tiles} of {crossbar.rows}x{crossbar.cols}"
    if mapping.HasField("layout"):
        tiles += f", on a {summary.mesh_width}x{summary.mesh_height} mesh"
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
    bridges = counted(summary.bridges, "bridge")
    segments = counted(summary.device_segments, "segment")
    share = f"{_percent(summary.device_conv_share)} of Conv work"
    if summary.HasField("device_mac_share"):
        share = f"{_percent(summary.device_mac_share)} of multiply-adds"
    return [
        ("on the device", f"{share}, in {segments}"),
        ("on the host", ", ".join(named) or "nothing"),
        ("host bus", f"{bridges}, {with_prefix(summary.bridge_load)} values an image"),
    ]


def _analysis(mapping: Mapping) -> list[tuple[str, str]]:
    if not mapping.HasField("analysis") or not mapping.summary.tiles:
        return []
    summary = mapping.summary
    scope = " (host work left out)" if summary.host_operators else ""
    latency = with_prefix(summary.latency_seconds, "s")
    energy = with_prefix(summary.energy_joules_per_frame, "J")
    analysis = mapping.analysis
    speed = f"{plain(summary.frames_per_second)} frames/s, latency {latency}"
    if not analysis.simulated:
        speed = f"at most {plain(analysis.bound_frames_per_second)} frames/s"
    if (images := images_per_frame(mapping)) > 1:
        speed += f", with {images:,} images a frame"
    rows = [
        ("speed", speed + scope),
        ("bottleneck", _bottleneck(mapping)),
        ("cost", f"about {energy} a frame and {plain(summary.area_mm2)} mm2{scope}"),
    ]
    if summary.tops_per_watt:
        tops = f"{plain(summary.tops)} TOPS, " if analysis.simulated else ""
        rows.append(("throughput", f"{tops}about {plain(summary.tops_per_watt)} TOPS/W"))
    if analysis.simulated:
        rows.append(("buffers", f"{with_prefix(summary.buffer_values)} values"))
    return rows


def _bottleneck(mapping: Mapping) -> str:
    text = mapping.analysis.bottleneck.description
    try:
        tie = find_ties(mapping).bottleneck
    except (ValueError, ArithmeticError, LookupError):  # `inspect` also shows unsound artifacts
        return f"{text}, and any part that ties with it"
    if tie.others:
        text += f", tied with {tie.others_text}"
    working = set(tie.layers)
    layers = [op.name for op in mapping.device_graph.operators if op.id in working]
    names = ", ".join(layers) if len(layers) <= _MOST_LAYERS else f"{len(layers)} layers"
    return text + (f", for {names}" if names else "")

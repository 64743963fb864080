"""The headline figures of a mapping, from whichever stages it has."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator

from maptools.core.geometry import is_root
from maptools.core.limits import MAX_TENSOR_RANK
from maptools.core.operator_work import multiply_adds
from maptools.core.programs import chips_and_phases
from maptools.core.regions import Footprint
from maptools.core.shapes import layer_images, pixels
from maptools.v1.ctg_pb2 import CONNECTION_KIND_MERGE
from maptools.v1.graph_pb2 import OriginGraph
from maptools.v1.mapping_pb2 import Mapping
from maptools.v1.operator_pb2 import Convolution
from maptools.v1.signal_pb2 import Signal
from maptools.v1.summary_pb2 import Summary
from maptools.v1.tensor_pb2 import TensorInfo

_FROM_ANALYSIS = (
    "frames_per_second",
    "latency_seconds",
    "energy_joules_per_frame",
    "area_mm2",
    "buffer_values",
)
# What `device_conv_share` counts, by domain and type.
_CONVS = {
    *(("", op_type) for op_type in ("Conv", "ConvTranspose", "ConvInteger", "QLinearConv")),
    ("com.microsoft", "FusedConv"),
}


def summarize(mapping: Mapping) -> Summary:
    summary = Summary(
        tiles=len(mapping.ctg.tiles),
        mesh_width=mapping.layout.mesh.width,
        mesh_height=mapping.layout.mesh.height,
        utilization=_utilization(mapping),
    )
    if mapping.HasField("device_graph"):
        _count_dispatch(mapping, summary)
    _count_traffic(mapping, summary)
    _note_signal(mapping.adc_calibration.signal, summary)
    for name in _FROM_ANALYSIS:
        setattr(summary, name, getattr(mapping.analysis, name))
    if mapping.HasField("ctg"):
        _count_work(mapping, summary)
        summary.chips, summary.phases = chips_and_phases(mapping.ctg.programs)
    if mapping.analysis.HasField("system"):
        system = mapping.analysis.system
        summary.system_frames_per_second = system.frames_per_second
        summary.system_latency_seconds = system.latency_seconds
        summary.system_energy_joules_per_frame = (
            summary.energy_joules_per_frame + system.chip_link_joules + system.writing_joules
        )
    return summary


def derived_summary(mapping: Mapping) -> Summary | None:
    """`summarize`, for a mapping that is not verified. None if it is stripped or absurd."""
    ranks = (len(info.shape.sizes) for info in _tensors(mapping.origin_graph))
    if not mapping.HasField("origin_graph") or max(ranks, default=0) > MAX_TENSOR_RANK:
        return None
    try:
        return summarize(mapping)
    except (ValueError, ArithmeticError, IndexError):  # sizes that no picture or field has
        return None


def is_stale(mapping: Mapping) -> bool:
    """Say if a stored Summary no longer follows from the stages. A stripped one cannot tell."""
    if not mapping.HasField("origin_graph") or not mapping.HasField("summary"):
        return False
    fresh = derived_summary(mapping)
    stored = dict(mapping.summary.ListFields())
    return fresh is None or not all(
        math.isclose(getattr(fresh, field.name), stored.get(field, 0), rel_tol=1e-12)
        for field in Summary.DESCRIPTOR.fields
        # Format 1.0 lacks the optional ones.
        if field in stored or not field.has_presence
    )


def _tensors(origin: OriginGraph) -> tuple[TensorInfo, ...]:
    return (*origin.inputs, *origin.tensors, *origin.constants)


def _cells(mapping: Mapping) -> int:
    return len(mapping.ctg.tiles) * mapping.chip.crossbar.rows * mapping.chip.crossbar.cols


def _model_weights(mapping: Mapping) -> Iterator[tuple[int, Convolution, int]]:
    for op in mapping.device_graph.operators:
        if not (conv := op.config.conv).identity:
            inputs = conv.input_channels // max(conv.groups, 1)
            yield op.id, conv, conv.output_channels * inputs * pixels(conv.kernel_size)


def _utilization(mapping: Mapping) -> float:
    cells = _cells(mapping)
    return sum(weights for *_, weights in _model_weights(mapping)) / cells if cells else 0.0


def _count_work(mapping: Mapping, summary: Summary) -> None:
    computed: Counter[int] = Counter()
    summary.reads_per_frame = 0
    for root in (tile for tile in mapping.ctg.tiles if is_root(tile.id)):
        footprint = Footprint.of_root(root.config)
        summary.reads_per_frame = max(summary.reads_per_frame, footprint.reads)
        if not root.HasField("sums_output"):  # the pieces of a cluster count once
            computed[root.id.layer] += footprint.summed.pixels * root.config.xbar_num_ochan
    work, frame_work, images = 0.0, 0.0, layer_images(mapping.device_graph)
    for layer, conv, weights in _model_weights(mapping):
        # The zeros that a ConvTranspose inserts are no work of the model's.
        windows = pixels(conv.output_size if pixels(conv.input_dilation) == 1 else conv.input_size)
        # Copies leave out the pixels that their Pool never reads.
        share = computed[layer] / (pixels(conv.output_size) * conv.output_channels)
        work += (own := weights * windows * min(share, 1))
        frame_work += own * images[layer]
    possible = _cells(mapping) * summary.reads_per_frame
    summary.mac_utilization = work / possible if possible else 0.0
    if mapping.HasField("analysis"):
        teraoperations, joules = 2e-12 * frame_work, summary.energy_joules_per_frame
        summary.tops = teraoperations * summary.frames_per_second
        summary.tops_per_watt = teraoperations / joules if joules else 0.0


def _note_signal(signal: Signal, summary: Summary) -> None:
    own = {entry.output for entry in signal.outputs if entry.tensor == entry.output}
    entries = [e for e in signal.outputs if e.tensor == e.output or e.output not in own]
    if entries:
        summary.integer_snr_db = min(entry.integers.snr_db for entry in entries)
        summary.adc_snr_db = min(entry.adcs.snr_db for entry in entries)
    if entries := [entry for entry in entries if entry.integers.HasField("worst_channel")]:
        summary.integer_channel_snr_db = min(e.integers.worst_channel_snr_db for e in entries)
        summary.adc_channel_snr_db = min(e.adcs.worst_channel_snr_db for e in entries)


def _count_dispatch(mapping: Mapping, summary: Summary) -> None:
    device = mapping.device_graph
    summary.host_operators = len(mapping.host_graph.operators)
    summary.device_segments = sum(segment.HasField("device") for segment in device.schedule)
    summary.bridges = len(device.bridges)
    summary.bridge_load = sum(
        (bridge.channels.end - bridge.channels.first)
        * bridge.view.shape.height
        * bridge.view.shape.width
        for bridge in device.bridges
    )
    origin, work = mapping.origin_graph, multiply_adds(mapping.origin_graph)
    convs = {op.id for op in origin.operators if (op.domain, op.op_type) in _CONVS}
    summary.device_conv_share = _share(mapping, {key: work[key] for key in convs & work.keys()})
    summary.device_mac_share = _share(mapping, work)


def _share(mapping: Mapping, work: dict[int, int]) -> float:
    total = sum(work.values())
    on_host = sum(work.get(entry.op.id, 0) for entry in mapping.host_graph.operators)
    return (total - on_host) / total if total else 1.0


def _count_traffic(mapping: Mapping, summary: Summary) -> None:
    packets = {c.id: c for c in mapping.ctg.connections if c.kind != CONNECTION_KIND_MERGE}
    summary.hop_load_bound = sum(c.load * len(c.targets) for c in packets.values())
    summary.peak_load_bound = max((c.load for c in packets.values()), default=0)
    loads: dict[tuple[int, ...], list[int]] = defaultdict(list)
    for route in mapping.routing.routes:
        if connection := packets.get(route.connection):
            summary.virtual_channels = max(summary.virtual_channels, route.virtual_channel + 1)
            program, load = mapping.ctg.tiles[connection.sources[0]].program, connection.load
            for edge in route.edges:
                source, target = edge.source, edge.target
                loads[program, source.x, source.y, target.x, target.y].append(load)
    totals = list(map(sum, loads.values()))
    summary.hop_load = sum(totals)
    summary.peak_load = max(totals, default=0)
    summary.max_conflicts = max(map(len, loads.values()), default=0)

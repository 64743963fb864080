"""The stored Summary and required features are true."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator

from maptools.core.tensors import static_shape
from maptools.v1.graph_pb2 import Bridge, DeviceGraph
from maptools.v1.mapping_pb2 import Mapping
from maptools.v1.operator_pb2 import Convolution
from maptools.verify.connections import MERGE
from maptools.verify.device import is_inbound, layer_images, width_of
from maptools.verify.mesh import Link
from maptools.verify.onnx_graphs import tensors_by_name
from maptools.verify.operator_work import multiply_adds
from maptools.verify.operators import size_of
from maptools.verify.problems import Problems, problem
from maptools.verify.programs import turns_of
from maptools.verify.ranges import carried, emitted, exceeds_signed
from maptools.verify.schedule import device_segments
from maptools.verify.signal import SIGNAL_FIGURES, check_signal_figures
from maptools.verify.survey import Survey
from maptools.verify.tiles import final_roots

Figures = Iterator[tuple[str, float | None]]

_ANALYSIS_FIGURES = (
    "frames_per_second",
    "latency_seconds",
    "energy_joules_per_frame",
    "area_mm2",
    "buffer_values",
)
# By domain.
_CONVS = {
    "": ("Conv", "ConvTranspose", "ConvInteger", "QLinearConv"),
    "com.microsoft": ("FusedConv",),
}


def check_features(mapping: Mapping, quantized: bool) -> Problems:
    convs = [op.config.conv for op in mapping.device_graph.operators]
    plans = mapping.replication.clusters
    needed = {
        "quantized": quantized,
        "physical_array": quantized and mapping.chip.HasField("array"),
        "input_dilation": any(size_of(conv.input_dilation) != (1, 1) for conv in convs),
        "multi_stream": any(len(tile.cast_inputs) > 1 for tile in mapping.ctg.tiles),
        "replication": any(tile.config.HasField("region") for tile in mapping.ctg.tiles)
        or any(plan.row_cuts or plan.column_cuts for plan in plans),
        "programs": bool(mapping.ctg.programs or mapping.partition.programs),
        "partial_sums": any(tile.HasField("sums_output") for tile in mapping.ctg.tiles)
        or any(plan.tile for plan in mapping.partition.programs),
        "unsigned_activations": _has_unsigned_stream(mapping),
        "window_packing": any(tile.config.HasField("pack") for tile in mapping.ctg.tiles)
        or any(size_of(plan.pack) != (1, 1) for plan in plans),
    }
    for feature, is_needed in needed.items():
        if (feature in mapping.required_features) != is_needed:
            fault = "lacks {!r}, which the mapping uses" if is_needed else "has the unused {!r}"
            message = f"required_features {fault.format(feature)}"
            yield problem("wrong_features", "required_features", message)


def _has_unsigned_stream(mapping: Mapping) -> bool:
    device = mapping.device_graph
    bits = mapping.deployment.precision.activation_bits or mapping.quantization.activation_bits
    spans = [*map(carried, device.bridges), *(emitted(op.tqc) for op in device.operators)]
    return bits > 0 and any(exceeds_signed(span, bits) for span in spans)


def check_summary(mapping: Mapping, survey: Survey) -> Problems:
    """A stage that has not run gives no figures, which means 0. None is a figure not known."""
    derived = dict(_dispatch_figures(mapping)) if mapping.HasField("device_graph") else {}
    work = _work_on_tiles(mapping, survey)
    if mapping.HasField("ctg"):
        derived.update(_tile_figures(mapping, survey, work))
    derived.update(mesh_width=mapping.layout.mesh.width, mesh_height=mapping.layout.mesh.height)
    derived.update(_traffic_figures(mapping, survey))
    for name in _ANALYSIS_FIGURES:
        is_gone = not mapping.HasField("origin_graph") and not mapping.HasField("analysis")
        derived[name] = None if is_gone else getattr(mapping.analysis, name)
    system = mapping.analysis.system
    for name in ("frames_per_second", "latency_seconds"):
        derived[f"system_{name}"] = None if is_gone else getattr(system, name)
    joules = (
        mapping.analysis.energy_joules_per_frame,
        system.chip_link_joules,
        system.writing_joules,
    )
    derived["system_energy_joules_per_frame"] = None if is_gone else sum(joules)
    derived.update(_throughput_figures(mapping, work, derived))
    present = dict(mapping.summary.ListFields())
    yield from check_signal_figures(mapping)
    for part in mapping.summary.DESCRIPTOR.fields:
        if part.name in SIGNAL_FIGURES:
            continue
        is_needed = mapping.ctg.programs and part.name in ("chips", "phases")
        if part.has_presence and part not in present and not is_needed:
            continue  # format 1.0 lacks it
        stored, true = getattr(mapping.summary, part.name), derived.get(part.name, 0)
        field, tolerance = f"summary.{part.name}", 1e-9 if isinstance(stored, float) else 0
        if not 0 <= stored < math.inf:
            yield problem("wrong_figure", field, f"the summary's {part.name} is {stored}")
        elif true is not None and abs(stored - true) > tolerance * true:
            message = f"the summary's {part.name} is {stored:,}, and the true figure is {true:,}"
            message += "; compiling the artifact renews it"
            yield problem("wrong_figure", field, message)


def _dispatch_figures(mapping: Mapping) -> Figures:
    bridges = _own_bridges(mapping.device_graph)
    yield "host_operators", len(mapping.host_graph.operators)
    yield "device_segments", _own_segments(mapping)
    yield "bridges", len({b.origin if b.HasField("origin") else b.id for b in bridges})
    loads = (width_of(b.channels) * b.view.shape.height * b.view.shape.width for b in bridges)
    yield "bridge_load", sum(loads)
    yield "device_conv_share", _conv_share(mapping) if mapping.HasField("origin_graph") else None
    yield "device_mac_share", _mac_share(mapping) if mapping.HasField("origin_graph") else None


def _own_bridges(device: DeviceGraph) -> list[Bridge]:
    """Leave out the cuts and the repeated bridges, which only a rebuilt graph has."""
    once = {
        (b.origin, None) if b.HasField("origin") and is_inbound(b) else (None, b.id): b
        for b in device.bridges
        if not b.cut
    }
    return list(once.values())


def _own_segments(mapping: Mapping) -> int:
    fewest = device_segments(mapping.device_graph)
    if mapping.HasField("origin_graph"):
        return fewest
    # A rebuilt graph has joined any two segments that meet just where two programs do.
    return min(max(mapping.summary.device_segments, fewest), device_segments(mapping.ctg))


def _mac_share(mapping: Mapping) -> float:
    work = multiply_adds(mapping.origin_graph)
    on_device = {number for op in mapping.device_graph.operators for number in op.origins}
    return sum(work.get(number, 0) for number in on_device) / sum(work.values()) if work else 1.0


def _conv_share(mapping: Mapping) -> float | None:
    tensors = tensors_by_name(mapping.origin_graph)
    on_device = {number for op in mapping.device_graph.operators for number in op.origins}
    total = placed = 0
    for op in mapping.origin_graph.operators:
        if op.op_type not in _CONVS.get(op.domain, ()):
            continue
        # Each element of this tensor meets the weights of one index of their first axis.
        names = (op.inputs if op.op_type == "ConvTranspose" else op.outputs)[:1]
        names += op.inputs[3:4] if op.op_type == "QLinearConv" else op.inputs[1:2]
        shapes = [static_shape(tensors[name]) for name in names if name in tensors]
        if len(known := [shape for shape in shapes if shape is not None]) < 2:
            return None
        dense, weights = known
        work = math.prod(dense) * math.prod(weights[1:])
        total += work
        placed += work if op.id in on_device else 0
    return placed / total if total else 1.0


def _weights_of(conv: Convolution) -> int:
    positions = math.prod(size_of(conv.kernel_size))
    return conv.output_channels * (conv.input_channels // conv.groups) * positions


def _work_on_tiles(mapping: Mapping, survey: Survey) -> list[float]:
    """Return each layer's multiply-adds of the model for an image, as far as copies compute it."""
    tiles, computed = mapping.ctg.tiles, Counter[int]()
    for root in final_roots(tiles):
        summed = math.prod(survey.footprints[root].summed.size)
        computed[tiles[root].id.layer] += summed * tiles[root].config.xbar_num_ochan
    work = [0.0] * len(mapping.device_graph.operators)
    for op in mapping.device_graph.operators:
        if not (conv := op.config.conv).identity:
            is_dense = size_of(conv.input_dilation) == (1, 1)
            windows = math.prod(size_of(conv.output_size if is_dense else conv.input_size))
            values = math.prod(size_of(conv.output_size)) * conv.output_channels
            work[op.id] = _weights_of(conv) * windows * min(computed[op.id] / values, 1)
    return work


def _throughput_figures(
    mapping: Mapping, work: list[float], derived: dict[str, float | None]
) -> Figures:
    layers = zip(work, layer_images(mapping.device_graph), strict=True)
    operations = sum(2e-12 * own * images for own, images in layers)
    rate, joules = derived["frames_per_second"], derived["energy_joules_per_frame"]
    yield "tops", rate and operations * rate
    yield "tops_per_watt", joules and operations / joules


def _tile_figures(mapping: Mapping, survey: Survey, work: list[float]) -> Figures:
    tiles, crossbar = len(mapping.ctg.tiles), mapping.chip.crossbar
    cells = tiles * crossbar.rows * crossbar.cols
    reads = max((footprint.crossbar_reads for footprint in survey.footprints), default=0)
    convs = [op.config.conv for op in mapping.device_graph.operators if not op.config.conv.identity]
    packets = [connection for connection in mapping.ctg.connections if connection.kind != MERGE]
    yield "tiles", tiles
    yield from turns_of(mapping.ctg.programs)._asdict().items()
    yield "utilization", sum(map(_weights_of, convs)) / cells if tiles else 0
    yield "reads_per_frame", reads
    yield "mac_utilization", sum(work) / (cells * reads) if tiles else 0
    yield "hop_load_bound", sum(connection.load * len(connection.targets) for connection in packets)
    yield "peak_load_bound", max((connection.load for connection in packets), default=0)


def _traffic_figures(mapping: Mapping, survey: Survey) -> Figures:
    # By program.
    loads: dict[int, dict[Link, int]] = defaultdict(lambda: defaultdict(int))
    users: dict[int, Counter[Link]] = defaultdict(Counter)
    channels = 0
    for route, links in zip(survey.routing.routes, survey.links, strict=True):
        connection = mapping.ctg.connections[route.connection]
        if connection.kind != MERGE:
            program = mapping.ctg.tiles[connection.sources[0]].program
            own, load = loads[program], connection.load
            for link in links:
                own[link] += load
            users[program].update(links)
            channels = max(channels, route.virtual_channel + 1)
    carried_loads = [load for own in loads.values() for load in own.values()]
    yield "hop_load", sum(carried_loads)
    yield "peak_load", max(carried_loads, default=0)
    yield (
        "max_conflicts",
        max((count for own in users.values() for count in own.values()), default=0),
    )
    yield "virtual_channels", channels

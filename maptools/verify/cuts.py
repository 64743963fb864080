"""A cut hands one cluster's values to later programs, and changes none of them."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from maptools.core.params import ModelParams
from maptools.v1.chip_pb2 import Precision
from maptools.v1.ctg_pb2 import CTG, CTGTile
from maptools.v1.deployment_pb2 import Deployment
from maptools.v1.geometry_pb2 import FeatureShape
from maptools.v1.graph_pb2 import Bridge, CutKind, DeviceGraph, ElementOrder, HostGraph, OriginGraph
from maptools.v1.tensor_pb2 import DataType
from maptools.verify.device import PARTIAL_SUMS, STREAM, is_inbound, layer_images, width_of
from maptools.verify.integers import check_bridge_scales
from maptools.verify.operators import output_size
from maptools.verify.problems import Problems, in_turn, known, presence, problem, quoted, same
from maptools.verify.programs import segment_programs
from maptools.verify.ranges import carried, emitted
from maptools.verify.tiles import tile_label


def check_kinds(bridges: Sequence[Bridge], has_programs: bool, field: str) -> Problems:
    for index, bridge in enumerate(bridges):
        path, label = f"{field}[{index}]", f"bridge {index}"
        if bridge.cut and not has_programs:
            yield problem("unexpected", f"{path}.cut", f"{label} is a cut, between no programs")
        elif bridge.cut:
            yield from known(CutKind.DESCRIPTOR, bridge.cut, f"{path}.cut", f"the cut of {label}")
        yield from presence(bridge, "origin", has_programs and not bridge.cut, path, label)


def check_cuts(owner: CTG | Deployment, field: str) -> Problems:
    """Check that the sound bridges of each cut are alike, and lead to later programs."""
    programs, cuts = segment_programs(owner.tiles), defaultdict(list)
    for bridge in owner.bridges:
        if bridge.cut:
            cuts[bridge.view.tensor.name].append(bridge)
    for name, bridges in cuts.items():
        maker, *readers = sorted(bridges, key=is_inbound)
        segments = [bridge.segment for bridge in readers]
        label, path = f"the cut {quoted(name)}", f"{field}.bridges[{maker.id}]"
        if (
            is_inbound(maker)
            or not (readers and is_inbound(readers[0]))
            or len(set(segments)) < len(segments)
            or max(maker.segment, *segments) >= len(programs)
        ):
            message = f"{label} needs one bridge to the host, and one into each segment that reads"
            yield problem("wrong_bridge", path, message)
            continue
        view = maker.view
        if view.order != ElementOrder.ELEMENT_ORDER_CHANNELS_LAST:
            yield problem("wrong_bridge", f"{path}.view.order", f"{label} is not channels last")
        if width_of(maker.channels) != view.shape.channels:
            message = f"{label} does not carry all the channels of its tensor"
            yield problem("wrong_bridge", f"{path}.channels", message)
        for reader in readers:
            path, own = f"{field}.bridges[{reader.id}]", programs[reader.segment]
            if own <= programs[maker.segment]:
                message = (
                    f"program {own} reads {label}, "
                    f"which only program {programs[maker.segment]} makes"
                )
                yield problem("unavailable", f"{path}.segment", message)
            wanted = Bridge()
            wanted.CopyFrom(maker)
            wanted.id, wanted.direction, wanted.segment = (
                reader.id,
                reader.direction,
                reader.segment,
            )
            source = f"bridge {maker.id}, the other end of its cut"
            yield from same(reader, wanted, path, f"bridge {reader.id}", source)


def check_cut_names(
    ctg: CTG, model: OriginGraph | Deployment, host: HostGraph, params: ModelParams
) -> Problems:
    """A runtime need not keep the tensor of a cut in its table, so nothing else may name it."""
    cuts = {bridge.view.tensor.name: bridge.id for bridge in ctg.bridges if bridge.cut}
    if not cuts:
        return
    tensors = [bridge.view.tensor for bridge in ctg.bridges if not bridge.cut]
    for owner in (model, *host.segments):
        tensors += *owner.inputs, *owner.outputs  # type: ignore[attr-defined]
    names = {*params, *(info.name for info in tensors)}
    names.update(name for entry in host.operators for name in entry.op.outputs)
    for name in sorted(names.intersection(cuts)):
        message = f"the cut {quoted(name)} has the name of another tensor"
        yield problem("duplicate", f"ctg.bridges[{cuts[name]}].view.tensor.name", message)


def _makers(ctg: CTG) -> Iterator[tuple[CTGTile, Bridge]]:
    for tile in ctg.tiles if ctg.programs else ():
        if tile.HasField("sums_output"):
            yield tile, ctg.bridges[tile.sums_output]
        for tap in tile.bridge_taps:
            if ctg.bridges[tap.bridge].cut == STREAM:
                yield tile, ctg.bridges[tap.bridge]


def check_cut_values(ctg: CTG, device: DeviceGraph, precision: Precision | None) -> Problems:
    """Check each cut against the roots that fill it, whose taps are sound."""
    images = layer_images(device)
    for root, bridge in _makers(ctg):
        field, label = f"ctg.bridges[{bridge.id}]", f"the cut {quoted(bridge.view.tensor.name)}"
        is_scaled = precision is not None and bridge.cut == STREAM
        yield from in_turn(
            _check_view(root, bridge, images[root.id.layer], precision is not None, field, label),
            presence(bridge, "quant", is_scaled, field, label),
            _check_integers(root, bridge, precision, field, label)
            if precision is not None and is_scaled
            else (),
        )


def _check_view(
    root: CTGTile, bridge: Bridge, images: int, quantized: bool, field: str, label: str
) -> Problems:
    # The root of a piece has Conv alone, so its output is its sums.
    view, (height, width) = bridge.view, output_size(root.config.op)
    shape = FeatureShape(channels=root.config.xbar_num_ochan, height=height, width=width)
    if (view.images, view.shape) != (images, shape):
        message = (
            f"{label} must have just what the cluster of {tile_label(root)} gives: "
            f"{images} images of {height}x{width} with {shape.channels} channels"
        )
        yield problem("wrong_shape", f"{field}.view.shape", message)
    wanted = "INT32" if quantized and bridge.cut == PARTIAL_SUMS else "FLOAT32"
    if view.tensor.data_type != DataType.Value(f"DATA_TYPE_{wanted}"):
        message = f"{label} keeps its values only in a tensor of {wanted.lower()}"
        yield problem("wrong_shape", f"{field}.view.tensor.data_type", message)


def _check_integers(
    root: CTGTile, bridge: Bridge, precision: Precision, field: str, label: str
) -> Problems:
    if bridge.quant.scales != [1] or carried(bridge) != emitted(root.config.tqc):
        values = emitted(root.config.tqc)
        message = (
            f"{label} keeps the integers of {tile_label(root)} only with one scale of 1, "
            f"and the range {list(values)}"
        )
        yield problem("wrong_quantization", f"{field}.quant", message)
    else:
        yield from check_bridge_scales(bridge, precision, f"{field}.quant")

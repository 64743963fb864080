"""The sizes of pictures along the tile pipeline. The verifier has rules of its own for them."""

from maptools.v1.geometry_pb2 import Extent, FeatureShape
from maptools.v1.graph_pb2 import DeviceGraph
from maptools.v1.mapping_pb2 import Mapping
from maptools.v1.operator_pb2 import OperatorConfig

# Height and width.
Size = tuple[int, int]


def sides(extent: Extent | FeatureShape) -> Size:
    return extent.height, extent.width


def pixels(extent: Extent | FeatureShape) -> int:
    return extent.height * extent.width


def dilated(length: int, dilation: int) -> int:
    """Return the extent of `length` points that lie `dilation` apart."""
    return (length - 1) * dilation + 1


def dilated_size(size: Extent, dilation: Extent) -> Size:
    return dilated(size.height, dilation.height), dilated(size.width, dilation.width)


def window_count(padded: int, span: int, stride: int) -> int:
    """Return the output length of a Conv or a Pool whose window must lie within `padded` points."""
    return (padded - span) // stride + 1


def pooled_size(op: OperatorConfig) -> Size:
    """Return the size of the picture after Pool, which is Conv's if there is none."""
    return sides(op.pool.output_size if op.HasField("pool") else op.conv.output_size)


def resize_scales(op: OperatorConfig) -> Size:
    return sides(op.resize_scales) if op.HasField("resize_scales") else (1, 1)


def output_size(op: OperatorConfig) -> Size:
    """Return the size of the picture after all steps."""
    (height, width), (down, across) = pooled_size(op), resize_scales(op)
    return height * down, width * across


def layer_images(graph: DeviceGraph) -> list[int]:
    """Return the images that each layer computes in one frame."""
    images: list[int] = []
    for box in (op.inputs[0] for op in graph.operators):
        is_bridge = box.HasField("bridge")
        images.append(graph.bridges[box.bridge].view.images if is_bridge else images[box.layer])
    return images


def images_per_frame(mapping: Mapping) -> int:
    """Return the batch that the device takes in one run of the model."""
    return max((bridge.view.images for bridge in mapping.device_graph.bridges), default=1)

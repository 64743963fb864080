"""The rule for Gemm and MatMul: a product with constant weights is a Conv.

The axis that is summed becomes the channels, and each vector that meets the weights is a pixel.
A stream has no axis order, so the Conv may read its channels last and write them first.
"""

import math
from typing import NamedTuple

import numpy as np

from maptools.core.limits import MAX_WINDOW
from maptools.core.tensors import Array
from maptools.dispatch.conv_pool import convolution
from maptools.dispatch.model_index import Model, Node
from maptools.dispatch.steps import Constant, Conv, Declined, Step, Value
from maptools.dispatch.tensor_layout import Shape, TensorLayout, layout_of, resized

# The reason of just those products that the flag would put on tiles.
NOT_ASKED_FOR = "fully connected layers stay on the host without --fc device"


class _Product(NamedTuple):
    """`weights` times each of the `vectors` of each of the `matrices` of the tensor `source`."""

    source: str
    # Outputs by the inputs of one group.
    weights: Array
    groups: int
    matrices: int
    vectors: int
    # Whether the values of one vector lie side by side, in the source and in the result.
    reads_last: bool
    writes_last: bool

    @property
    def inputs(self) -> int:
        return self.groups * int(self.weights.shape[1])


def fully_connected(node: Node) -> Step:
    """Gemm, MatMul = Conv whose window is the whole image, or 1x1 Conv over the summed axis."""
    model = node.model
    on_left = node.op.inputs[1] not in model.params
    product = _product(node, on_left)
    outputs, known = len(product.weights), _known_layout(model, product.source)
    if known and _takes_whole_images(product, known):
        layout, kernel = known, (known.height, known.width)
    else:
        layout, kernel = _vectors_as_pixels(model, product, known), (1, 1)
    size = layout.height // kernel[0], layout.width // kernel[1]
    result = node.output(resized(layout._replace(channels=outputs), *size, product.writes_last))
    source = model.value(product.source, layout)
    bias, addends = _addend(node, result, on_left)
    alpha = node.attribute("alpha", 1.0)
    if not model.fc_on_device:
        raise Declined(NOT_ASKED_FOR)
    weights = product.weights
    if alpha != 1:
        weights = weights.astype(np.float32) * np.float32(alpha)
    if layout.channels_last:
        weights = weights.reshape(outputs, *kernel, -1).transpose(0, 3, 1, 2)
    weights = weights.reshape(outputs, -1, *kernel)
    config = convolution(layout, result.layout, kernel, product.groups)
    return Conv([source, *addends], [result], config, Constant(weights), bias)


def _product(node: Node, on_left: bool) -> _Product:
    """Bring every form to weights of [..., outputs, inputs] times vectors."""
    own, other = (0, 1) if on_left else (1, 0)
    if node.op.inputs[own] not in node.model.params:
        raise Declined("neither of its factors is constant, and tiles hold constant weights")
    source, weights = node.op.inputs[other], node.constant(own, "weights").array
    shape, results = node.model.shape(source), math.prod(node.output_shape)
    turned = [bool(node.attribute(name, 0)) for name in ("transA", "transB")]
    if weights.ndim > 1 and turned[own] == on_left:
        weights = weights.swapaxes(-1, -2)
    *stack, outputs, inputs = np.atleast_2d(weights).shape
    reads_last = len(shape) == 1 or turned[other] == on_left
    *leading, rows, columns = (1, *shape) if len(shape) < 2 else shape
    vectors, summed = (rows, columns) if reads_last else (columns, rows)
    groups = _groups(tuple(stack), tuple(leading))
    if math.prod(stack) > 1 and vectors > 1 and not on_left:
        raise Declined("it has a stack of weights, whose results do not lie together as channels")
    outputs *= math.prod(stack)
    matrices = math.prod(leading) // groups
    if summed != inputs or matrices * vectors * outputs != results:
        raise Declined("its shapes are not those of a product of matrices")
    single = vectors == 1
    orders = reads_last or single, not on_left or single
    return _Product(source, weights.reshape(outputs, inputs), groups, matrices, vectors, *orders)


def _groups(stack: Shape, leading: Shape) -> int:
    """Return how many matrices of the source a stack of weights takes side by side."""
    first = next((axis for axis, size in enumerate(stack) if size > 1), len(stack))
    pairs = list(zip(stack[first:][::-1], (*leading[::-1], *[1] * len(stack)), strict=False))
    # The last axes may be broadcast: those weights are further outputs of the same group.
    while pairs and pairs[0][1] == 1:
        del pairs[0]
    if any(size != met for size, met in pairs):
        raise Declined("it broadcasts a stack of weights in a way that no grouped Conv does")
    return math.prod(size for size, _ in pairs)


def _known_layout(model: Model, name: str) -> TensorLayout | None:
    """A layout that was only guessed from a shape may have taken tokens for images."""
    layout = model.layouts.get(name)
    return layout if layout and (name in model.computed or layout.images == model.batch) else None


def _takes_whole_images(product: _Product, layout: TensorLayout) -> bool:
    return (
        product.reads_last
        and product.writes_last
        and product.groups == 1
        and math.prod(layout[1:4]) == product.inputs
        and layout.height * layout.width <= MAX_WINDOW
    )


def _vectors_as_pixels(model: Model, product: _Product, known: TensorLayout | None) -> TensorLayout:
    """Keep the producer's layout where it fits, so that the stream stays on the chip."""
    # With the channels first, each matrix is an image. Otherwise any run of vectors can be one.
    is_free = product.reads_last and product.writes_last
    if known and known.channels == product.inputs:
        fits = known == resized(known, known.height, known.width, product.reads_last)
        if fits and (is_free or known.images == product.matrices):
            return known
    images, total = product.matrices, product.matrices * product.vectors
    if is_free:
        images = 1 if total % model.batch else model.batch
    pixels = total // images
    width = pixels if pixels % product.vectors else product.vectors
    row = layout_of((images, product.inputs), "nc")
    return resized(row, pixels // width, width, product.reads_last)


def _addend(node: Node, result: Value, on_left: bool) -> tuple[Constant | None, list[Value]]:
    """Return Gemm's third input as a bias, or else as a stream for the tile's Add."""
    beta = node.attribute("beta", 1.0)
    if not beta or not node.has_input(2):
        return None, []
    name = node.op.inputs[2]
    if name not in node.model.params:
        if beta != 1 or math.prod(node.model.shape(name)) != math.prod(node.output_shape):
            raise Declined("it scales or broadcasts an addend that is not constant")
        return None, [node.model.value(name, result.layout)]
    addend = np.atleast_2d(node.model.params[name])
    by_vector = addend.T if on_left else addend
    if (by_vector[1:] != by_vector[0]).any():
        part = "column" if on_left else "row"
        raise Declined(f"its bias differs from {part} to {part}")
    bias = by_vector[0].astype(np.float32) * beta
    return Constant(np.broadcast_to(bias, result.layout.channels)), []

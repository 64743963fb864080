"""The inputs and attributes of the ONNX operators that the device may run."""

from collections.abc import Mapping

from maptools.core.tensors import static_shape
from maptools.v1.onnx_operator_pb2 import Operator
from maptools.v1.tensor_pb2 import TensorInfo
from maptools.verify.problems import Problems, listed, problem, quoted

_ANY = 2**31

# The least and the most inputs, at any opset.
_ARITIES = {
    op_type: arity
    for arity, op_types in {
        (1, 1): "AveragePool Cast Flatten Gelu GlobalAveragePool GlobalMaxPool HardSigmoid "
        "HardSwish Identity LeakyRelu MaxPool Neg Relu Sigmoid Tanh Transpose",
        (1, 2): "ReduceMax ReduceMean Reshape Split Squeeze Unsqueeze Upsample",
        (1, 3): "Clip Dropout",
        (1, 4): "Pad Resize",
        (1, 5): "Slice",
        (1, _ANY): "Concat Max Min Sum",
        (2, 2): "Add Div MatMul Mul PRelu Sub",
        (2, 3): "Conv ConvTranspose Gemm",
        (5, 5): "BatchNormalization",
    }.items()
    for op_type in op_types.split()
}

# Among these operators, an attribute's name tells its type.
_ATTRIBUTE_KINDS = {
    name: kind
    for kind, names in {
        "int_value": "allowzero antialias axis ceil_mode count_include_pad exclude_outside group "
        "keepdims noop_with_empty_axes num_outputs to training_mode transA transB",
        "float_value": "alpha beta epsilon max min ratio value",
        "string_value": "approximate auto_pad coordinate_transformation_mode mode nearest_mode",
        "ints": "axes dilations ends kernel_shape output_padding output_shape pads perm split "
        "starts strides",
        "floats": "scales",
    }.items()
    for name in names.split()
}

# For each spatial axis: how many values, and the least that each may be.
_WINDOW_ATTRIBUTES = {
    "kernel_shape": (1, 1),
    "strides": (1, 1),
    "dilations": (1, 1),
    "output_padding": (1, 0),
    "pads": (2, 0),
}
_WINDOWED = ("Conv", "ConvTranspose", "MaxPool", "AveragePool")


def check_signature(
    op: Operator, tensors: Mapping[str, TensorInfo], field: str, label: str
) -> Problems:
    if op.domain or op.op_type not in _ARITIES:
        return
    least, most = _ARITIES[op.op_type]
    needed = op.inputs if most == _ANY else op.inputs[:least]
    if not least <= len(op.inputs) <= most or not all(needed) or not op.outputs[0]:
        inputs = listed([quoted(name) for name in op.inputs])
        yield problem("wrong_arity", f"{field}.inputs", f"{label} cannot have the inputs {inputs}")
        return
    shape = static_shape(tensors[op.inputs[0]])
    for index, attribute in enumerate(op.attributes):
        kind = attribute.WhichOneof("value")
        sound = _ATTRIBUTE_KINDS.get(attribute.name, kind) == kind
        if op.op_type in _WINDOWED and attribute.name in _WINDOW_ATTRIBUTES and shape is not None:
            count, smallest = _WINDOW_ATTRIBUTES[attribute.name]
            values = attribute.ints.values
            sound = len(values) == count * (len(shape) - 2) and min(values, default=1) >= smallest
        if not sound:
            message = f"{label} has an impossible value for {quoted(attribute.name)}"
            yield problem("wrong_attribute", f"{field}.attributes[{index}]", message)

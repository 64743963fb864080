"""The table of rules. A rule turns one operator into a step, or declines with the reason."""

from collections.abc import Callable

from maptools.dispatch import conv_pool, pads, pointwise, products, resize, views
from maptools.dispatch.model_index import Node
from maptools.dispatch.steps import Step

Rule = Callable[[Node], Step]

_STANDARD: dict[Rule, tuple[str, ...]] = {
    conv_pool.conv: ("Conv",),
    conv_pool.conv_transpose: ("ConvTranspose",),
    products.fully_connected: ("Gemm", "MatMul"),
    conv_pool.pool: ("MaxPool", "AveragePool"),
    conv_pool.global_pool: ("GlobalMaxPool", "GlobalAveragePool"),
    conv_pool.reduce: ("ReduceMax", "ReduceMean"),
    pads.pad: ("Pad",),
    resize.resize: ("Resize", "Upsample"),
    pointwise.batch_normalization: ("BatchNormalization",),
    pointwise.multiply: ("Mul", "Div"),
    pointwise.negate: ("Neg",),
    pointwise.add: ("Add", "Sub", "Sum"),
    pointwise.fixed_activation: ("Relu", "Sigmoid", "Tanh", "HardSwish"),
    pointwise.leaky_relu: ("LeakyRelu",),
    pointwise.prelu: ("PRelu",),
    pointwise.hard_sigmoid: ("HardSigmoid",),
    pointwise.gelu: ("Gelu",),
    pointwise.swish: ("Swish",),
    pointwise.clip: ("Clip",),
    pointwise.extremum: ("Max", "Min"),
    views.same_elements: (
        "Identity",
        "Dropout",
        "Cast",
        "Reshape",
        "Flatten",
        "Squeeze",
        "Unsqueeze",
    ),
    views.transpose: ("Transpose",),
    views.concat: ("Concat",),
    views.split: ("Split",),
    views.slice_tensor: ("Slice",),
}

# By domain and operator type.
RULES: dict[tuple[str, str], Rule] = {
    **{("", op_type): rule for rule, op_types in _STANDARD.items() for op_type in op_types},
    ("com.microsoft", "Gelu"): pointwise.gelu,
    ("com.microsoft", "FastGelu"): pointwise.gelu,
    ("com.microsoft", "QuickGelu"): pointwise.swish,
}

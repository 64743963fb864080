"""Building small ONNX models, and running them in onnxruntime for reference."""

import numpy as np
import onnx
import onnxruntime as ort
from onnx import helper, numpy_helper


class Model:
    """Builds a graph one operator at a time. Arrays among an operator's inputs become weights."""

    def __init__(self, opset=17, seed=0):
        self.opset = opset
        self.rng = np.random.default_rng(seed)
        self.nodes, self.inputs, self.weights = [], [], []

    def input(self, shape, name="x", data_type=onnx.TensorProto.FLOAT):
        self.inputs.append(helper.make_tensor_value_info(name, data_type, shape))
        return name

    def random(self, *shape, scale=1.0):
        return np.asarray(self.rng.standard_normal(shape) * scale, np.float32)

    def constant(self, array):
        name = f"w{len(self.weights)}"
        self.weights.append(numpy_helper.from_array(np.asarray(array), name))
        return name

    def op(self, op_type, *inputs, outputs=1, name=None, **attributes):
        number = len(self.nodes)
        names = [item if isinstance(item, str) else self.constant(item) for item in inputs]
        results = [f"t{number}_{index}" for index in range(outputs)]
        label = name or f"{op_type}_{number}"
        self.nodes.append(helper.make_node(op_type, names, results, label, **attributes))
        return results[0] if outputs == 1 else results

    def conv(self, x, inputs, outputs, kernel=(3, 3), bias=True, group=1, **attributes):
        """Add a Conv that keeps the image's size, unless told how to pad."""
        if "auto_pad" not in attributes:
            attributes.setdefault("pads", [size // 2 for size in kernel] * 2)
        scale = (inputs // group * np.prod(kernel)) ** -0.5
        weights = self.random(outputs, inputs // group, *kernel, scale=scale)
        biases = [self.random(outputs, scale=0.3)] if bias else []
        return self.op("Conv", x, weights, *biases, group=group, **attributes)

    def build(self, *outputs):
        results = [onnx.ValueInfoProto(name=name) for name in outputs]
        graph = helper.make_graph(self.nodes, "test", self.inputs, results, self.weights)
        model = helper.make_model(
            graph, opset_imports=[helper.make_opsetid("", self.opset)], ir_version=10
        )
        return onnx.shape_inference.infer_shapes(model)

    def save(self, path, *outputs):
        onnx.save(self.build(*outputs), path)
        return path


def reference(path, inputs=None, batch=1, seed=0):
    """Return inputs (seeded, unless given) and onnxruntime's outputs for them."""
    options = ort.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = 1
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = ort.InferenceSession(path, options)
    if inputs is None:
        rng = np.random.default_rng(seed)
        inputs = {
            given.name: rng.standard_normal(
                [size if isinstance(size, int) else batch for size in given.shape]
            ).astype(np.float16 if "float16" in given.type else np.float32)
            for given in session.get_inputs()
        }
    names = [output.name for output in session.get_outputs()]
    return inputs, dict(zip(names, session.run(None, inputs), strict=True))


def assert_close(actual, expected, tolerance=1e-4):
    """Check every output to within `tolerance` of its largest magnitude."""
    assert actual.keys() == expected.keys()
    for name, want in expected.items():
        assert (actual[name].shape, actual[name].dtype) == (want.shape, want.dtype), name
        error = np.abs(actual[name].astype(np.float64) - want).max()
        assert error <= tolerance * max(float(np.abs(want).max()), 1e-12), (name, error)

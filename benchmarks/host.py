"""The `host` keys of a chip file, for one core of this machine under onnxruntime.

python -m benchmarks.host
"""

import timeit

import numpy as np
import onnxruntime
from onnx import TensorProto, helper

import maptools
from maptools.core.operator_work import multiply_adds
from tests.networks import network

SHAPE = (1, 64, 112, 112)  # ResNet's largest tensor


def best_seconds(model):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model, options)
    rng = np.random.default_rng(0)
    feeds = {i.name: rng.standard_normal(i.shape, np.float32) for i in session.get_inputs()}
    return min(timeit.repeat(lambda: session.run(None, feeds), number=1, repeat=50))


def values_per_second():
    a, b, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, SHAPE) for name in "aby")
    nodes = [helper.make_node("Add", ["a", "b"], ["sum"]), helper.make_node("Relu", ["sum"], ["y"])]
    graph = helper.make_graph(nodes, "elementwise", [a, b], [y])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    moved = 5 * np.prod(SHAPE)  # three tensors are read, and two written
    return moved / best_seconds(model.SerializeToString())


def macs_per_second():
    path = network("resnet18")
    origin = maptools.compile(path, stop_after="import").mapping.origin_graph
    return sum(multiply_adds(origin).values()) / best_seconds(path)


if __name__ == "__main__":
    print(f"values_per_second = {values_per_second():.2g}")
    print(f"macs_per_second = {macs_per_second():.2g}")

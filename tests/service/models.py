"""Small ONNX files."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper

WEIGHTS = np.linspace(-1, 1, 16 * 8, dtype=np.float32).reshape(16, 8)


def dense_model(batch=4, location=None):
    """y = relu(x @ WEIGHTS), with the weights inside, or in the file at `location`."""
    weights = numpy_helper.from_array(WEIGHTS, "w")
    if location is not None:
        weights.ClearField("raw_data")
        weights.data_location = TensorProto.EXTERNAL
        for key, value in {"location": location, "offset": "0", "length": str(WEIGHTS.nbytes)}.items():
            weights.external_data.add(key=key, value=value)
    nodes = [helper.make_node("MatMul", ["x", "w"], ["h"]), helper.make_node("Relu", ["h"], ["y"])]
    return _model(nodes, [batch, 16], [batch, 8], [weights])


def dense_outputs(x):
    return np.maximum(x @ WEIGHTS, 0)


def slow_model():
    """A chain of products of different shapes, so that its job has much left to measure after its first cost."""
    sizes = range(16, 400, 8)
    random = np.random.default_rng(0)
    names = ["x", *(f"t{size}" for size in sizes[1:-1]), "y"]
    weights = [
        numpy_helper.from_array(random.normal(0, size**-0.5, (size, size + 8)).astype(np.float32), f"w{size}")
        for size in sizes[:-1]
    ]
    nodes = [helper.make_node("MatMul", [names[at], each.name], [names[at + 1]]) for at, each in enumerate(weights)]
    return _model(nodes, [32, sizes[0]], [32, sizes[-1]], weights)


def _model(nodes, input_shape, output_shape, weights):
    x = helper.make_tensor_value_info("x", TensorProto.FLOAT, input_shape)
    y = helper.make_tensor_value_info("y", TensorProto.FLOAT, output_shape)
    graph = helper.make_graph(nodes, "test", [x], [y], weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=10).SerializeToString()

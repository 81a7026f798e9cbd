"""Small graphs for tests, written in ONNX's text form."""

import tempfile
from pathlib import Path

import numpy as np
import onnx

from intarsia.frontend.importer import import_model
from intarsia.measure.samples import first_sample

HAZARDS = Path(__file__).parents[1] / "data" / "onnx-hazards"


def model_of(text, **constants):
    """A model from a graph's text, in opset 21 unless the text has a header. Keywords become initializers."""
    header = "" if text.lstrip().startswith("<") else '<ir_version: 10, opset_import: ["" : 21]>\n'
    model = onnx.parser.parse_model(header + text)
    for name, value in constants.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(value), name))
    return model


def imported(model, dims=None):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "model.onnx"
        onnx.save(model, path)
        return import_model(path, dims or {})


def graph_of(text, **constants):
    return imported(model_of(text, **constants))


def weights(*shape, seed=0, dtype=np.float32):
    fan_in = np.prod(shape[1:]) if len(shape) > 2 else shape[0]
    return (np.random.default_rng(seed).standard_normal(shape) / np.sqrt(fan_in)).astype(dtype)


def random_feeds(graph, seed=0):
    random = np.random.default_rng(seed)
    return {
        name: np.asarray(random.permutation(value.reshape(-1))).reshape(value.shape)
        for name, value in first_sample(graph, {}).items()
    }


def saved(model, folder, external=False):
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / "model.onnx"
    onnx.save(model, path, save_as_external_data=external, location="weights.bin", size_threshold=0)
    return path


def small_cnn(seed=0, prefix=""):
    text = """g (float[1,3,24,24] image) => (float[1,10] logits) {
        c1 = Conv <pads=[1,1,1,1]> (image, w1, b1)  r1 = Relu(c1)
        p = MaxPool <kernel_shape=[2,2], strides=[2,2]> (r1)
        c2 = Conv <pads=[1,1,1,1]> (p, w2, b2)  s = Add(c2, p)  r2 = Relu(s)
        m = GlobalAveragePool(r2)  f = Flatten(m)  logits = Gemm(f, w3, b3) }"""
    shapes = {"w1": (32, 3, 3, 3), "b1": (32,), "w2": (32, 32, 3, 3), "b2": (32,), "w3": (32, 10), "b3": (10,)}
    model = model_of(text, **{name: weights(*shape, seed=seed + i) for i, (name, shape) in enumerate(shapes.items())})
    return onnx.compose.add_prefix(model, prefix) if prefix else model

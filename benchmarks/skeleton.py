"""A *skeleton* is a model whose weights are only shapes, each the operand of a ConstantOfShape.

ONNX ships three of the suite's networks in that form. The other five are in `skeletons/`, as exported at their real
sizes with two of each repeated layer. Run this file, with the `bench` extra, to write those again.
"""

from __future__ import annotations

import tempfile
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from benchmarks.networks import NETWORKS

LIGHT_MODELS = ("squeezenet", "inception-v1", "densenet121")
_FOLDER = Path(__file__).with_name("skeletons")


def skeleton(name: str) -> onnx.ModelProto:
    if name in LIGHT_MODELS:
        return onnx.load(Path(onnx.__file__).parent / f"backend/test/data/light/light_{name.replace('-', '_')}.onnx")
    return onnx.parser.parse_model((_FOLDER / f"{name}.onnxtxt").read_text())


def take_weight_shapes(model: onnx.ModelProto) -> dict[str, tuple[int, ...]]:
    """Remove the nodes that stand for weights, and all that only they use."""
    graph = model.graph
    constants = {tensor.name: tensor for tensor in graph.initializer}
    fills = [node for node in graph.node if node.op_type == "ConstantOfShape"]
    shapes = {node.output[0]: tuple(numpy_helper.to_array(constants[node.input[0]]).tolist()) for node in fills}
    nodes = [node for node in graph.node if node.op_type != "ConstantOfShape"]
    used = {name for node in nodes for name in node.input}
    fed = [value for value in graph.input if value.name not in constants and value.name not in shapes]
    kept = [tensor for name, tensor in constants.items() if name in used]
    graph.CopyFrom(helper.make_graph(nodes, graph.name, fed, graph.output, kept))
    model.ir_version = max(model.ir_version, 7)
    return shapes


def seeded(name: str, resized: Mapping[int, int] | None = None) -> onnx.ModelProto:
    """The skeleton with weights that keep its signal alive. `resized` replaces sizes, such as the vocabulary's."""
    model = skeleton(name)
    shapes, nodes = take_weight_shapes(model), model.graph.node
    if resized:
        shapes = {weight: tuple(resized.get(size, size) for size in shape) for weight, shape in shapes.items()}
        for axis in (axis for output in model.graph.output for axis in output.type.tensor_type.shape.dim):
            axis.dim_value = resized.get(axis.dim_value, axis.dim_value)
    multiplied = {operand for node in nodes if node.op_type in ("Mul", "Unsqueeze") for operand in node.input}
    gains = {operand for operand in multiplied if operand.endswith("_w_0")}
    gains |= {node.input[i] for node in nodes if node.op_type == "BatchNormalization" for i in (1, 4)}
    gains |= {node.input[1] for node in nodes if node.op_type == "LayerNormalization"}
    random = np.random.default_rng(0)
    for weight, shape in shapes.items():
        if len(shape) > 1:
            values = random.normal(0, np.sqrt(2 / np.prod([size for size in shape if size > 1][1:])), shape)
        else:
            values = random.uniform(0.8, 1.2, shape) if weight in gains else random.normal(0, 0.05, shape)
        model.graph.initializer.append(numpy_helper.from_array(values.astype(np.float32), weight))
    return model


def _stripped(model: onnx.ModelProto) -> onnx.ModelProto:
    """Without weights, the exporter's notes, or the long names that would make up most of the text."""
    graph = model.graph
    names = {"": "", **{value.name: value.name for value in (*graph.input, *graph.output)}}

    def short(name: str) -> str:
        return names.setdefault(name, f"t{len(names)}")

    nodes, constants = [], []
    for tensor in graph.initializer:
        value = numpy_helper.to_array(tensor)
        if value.dtype.kind == "f" and value.size > 1:
            constants.append(numpy_helper.from_array(np.array(value.shape), f"{short(tensor.name)}_shape"))
            nodes.append(helper.make_node("ConstantOfShape", [constants[-1].name], [short(tensor.name)]))
        else:
            constants.append(numpy_helper.from_array(value, short(tensor.name)))
    for node in graph.node:
        nodes.append(helper.make_node(node.op_type, list(map(short, node.input)), list(map(short, node.output))))
        nodes[-1].attribute.extend(node.attribute)
    rebuilt = helper.make_graph(nodes, "skeleton", graph.input, graph.output, constants)
    return helper.make_model(rebuilt, opset_imports=model.opset_import, ir_version=model.ir_version)


def main() -> None:
    for name, network in NETWORKS.items():
        with tempfile.TemporaryDirectory() as folder:
            network.export(network.seeded(**network.shallow), 1, Path(folder, "model.onnx"))
            model = _stripped(onnx.load(Path(folder, "model.onnx")))
        (_FOLDER / f"{name}.onnxtxt").write_text(onnx.printer.to_text(model) + "\n")


if __name__ == "__main__":
    main()

"""Runs a convolutional ONNX graph as a PyTorch module, for the suite's networks that exist only as ONNX."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch.nn import functional

from intarsia.graph.ir import Graph, Node


def _windowed(function: Callable[..., Any], node: Node, **options: Any) -> Callable[..., Any]:
    """Padding at the far edges alone is what `ceil_mode` does."""
    top, left, bottom, right = node.attr("pads", [0] * 4)
    if (top, left) != (bottom, right):
        options["ceil_mode"] = True
    return partial(function, stride=node.attr("strides", 1), padding=(top, left), **options)


def _pool(function: Callable[..., Any], node: Node, graph: Graph, **options: Any) -> Callable[..., Any]:
    sizes = zip(node.attr("kernel_shape"), graph.types[node.inputs[0]].dims[2:], strict=True)
    return _windowed(function, node, kernel_size=[min(pair) for pair in sizes], **options)


def _operation(node: Node, graph: Graph) -> Callable[..., Any]:
    shape = graph.types[node.outputs[0]].dims
    match node.op:
        case "Conv":
            return _windowed(functional.conv2d, node, groups=node.attr("group", 1))
        case "MaxPool":
            return _pool(functional.max_pool2d, node, graph)
        case "AveragePool":
            return _pool(functional.avg_pool2d, node, graph, count_include_pad=False)
        case "GlobalAveragePool":
            return partial(functional.adaptive_avg_pool2d, output_size=1)
        case "BatchNormalization":
            epsilon = node.attr("epsilon", 1e-5)
            return lambda x, gain, bias, mean, spread: functional.batch_norm(x, mean, spread, gain, bias, eps=epsilon)
        case "LRN":
            options = {"alpha": node.attr("alpha"), "beta": node.attr("beta"), "k": node.attr("bias")}
            return partial(functional.local_response_norm, size=node.attr("size"), **options)
        case "Concat":
            axis = node.attr("axis")
            return lambda *parts: torch.cat(parts, axis)
        case "Gemm" if node.attr("transB"):
            return functional.linear
        case "Reshape":
            return lambda x, _: x.reshape(shape)
        case "Softmax" if node.version < 13:
            return lambda x: x.flatten(1).softmax(1).reshape(shape)
        case "Dropout":
            return lambda x: x
    return {"Add": torch.add, "Mul": torch.mul, "Relu": torch.relu}[node.op]


class TorchGraph(torch.nn.Module):
    def __init__(self, graph: Graph) -> None:
        super().__init__()
        self._names = (*graph.constants, *graph.inputs)
        self._output = graph.outputs[0]
        # Each value is dropped after its last use, as in a network written by hand.
        self._steps = [
            (
                _operation(node, graph),
                node.inputs,
                node.outputs[0],
                {n for n in node.inputs if graph.consumers[n][-1] == i},
            )
            for i, node in enumerate(graph.nodes)
        ]
        self.weights = torch.nn.ParameterList(
            torch.nn.Parameter(torch.tensor(value), requires_grad=False) for value in graph.constants.values()
        )

    def forward(self, *inputs: Any) -> Any:
        values = dict(zip(self._names, [*self.weights, *inputs], strict=True))
        for operation, operands, result, spent in self._steps:
            values[result] = operation(*[values[name] for name in operands])
            for name in spent:
                del values[name]
        return values[self._output]

"""Leaves to PyTorch the outputs that a plan cannot give: sizes, and views of an input or of another output."""

from __future__ import annotations

from collections import Counter
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node

from intarsia.pytorch.signature import example_of


def split_outputs(module: GraphModule) -> tuple[GraphModule, GraphModule]:
    """A graph that computes new tensors, and one that makes the outputs from the arguments and then those tensors."""
    arguments, outputs = module.graph.find_nodes(op="placeholder"), module.graph.output_node()
    sharers = Counter(_memory(node) for node in {*arguments, *outputs.all_input_nodes})
    finish, computed = Graph(), list[Node]()
    copies = {node: finish.placeholder(node.name) for node in arguments}

    def rebuilt(node: Node) -> Node:
        if node not in copies:
            value, memory = example_of(node), _memory(node)
            bases = [base for base in node.all_input_nodes if memory is not None and _memory(base) == memory]
            if same := [base for base in bases if example_of(base) is value]:  # in place, which the plan has done
                copies[node] = rebuilt(same[0])
            elif not isinstance(value, torch.Tensor) or (bases and sharers[memory] > 1):
                copies[node] = finish.node_copy(node, rebuilt)
            else:
                computed.append(node)
                with finish.inserting_before(next(each for each in finish.nodes if each.op != "placeholder")):
                    copies[node] = finish.placeholder(node.name)
        return copies[node]

    end = finish.output(None)
    with finish.inserting_before(end):
        end.args = (torch.fx.map_arg(outputs.args[0], rebuilt),)
    compute, nodes = Graph(), dict[Node, Node]()
    compute.graph_copy(module.graph, nodes)
    compute.output(tuple(nodes[node] for node in computed))
    return GraphModule(module, compute), GraphModule(module, finish)


def _memory(node: Node) -> Any:
    value = example_of(node)
    if isinstance(value, tuple | list) and value:  # such as the pieces of a split
        value = value[0]
    return value.untyped_storage() if isinstance(value, torch.Tensor) and value.layout == torch.strided else None

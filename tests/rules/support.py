"""Graphs and conformance cases for the tests of rules and search."""

import json
import random
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from typer.testing import CliRunner

from intarsia.graph.as_written import graph_as_written
from intarsia.graph.ir import Graph, Node, ValueType
from intarsia.rules import enumerate_candidates, node_names, parse_spec
from intarsia_cli.main import app

CONFORMANCE = json.loads(Path(__file__).with_name("partition-rules.json").read_text())
HEADER = '<ir_version: 10, opset_import: ["" : 21, "acme" : 1]> '


def each_case(section):
    return pytest.mark.parametrize("case", CONFORMANCE[section], ids=lambda case: case["name"])


def parse_model(text):
    return onnx.parser.parse_model(text if text.lstrip().startswith("<") else HEADER + text)


def parse_graph(text):
    return graph_as_written(parse_model(text))


def save_model(text, folder):
    onnx.save(parse_model(text), folder / "model.onnx")
    return str(folder / "model.onnx")


def found_by(graph, rule):
    """The node names of each of a rule's candidates, joined by spaces."""
    candidates = enumerate_candidates(graph, parse_spec({"name": "test", "rule": rule}))
    return [" ".join(node_names(graph, candidate.nodes)) for candidate in candidates]


def random_graph(rng: random.Random, size, ops=("Sum",), reach=4):
    """Nodes read one to three recent tensors. A few have two results, and a few results are read and also leave."""
    tensors, nodes = ["x", "y"], []
    for index in range(size):
        inputs = tuple(rng.choices(tensors[-reach:], k=rng.choice([1, 1, 2, 2, 3])))
        outputs = (f"t{index}", f"u{index}")[: 2 if rng.random() < 0.15 else 1]
        nodes.append(Node(f"n{index}", rng.choice(ops), inputs, outputs))
        tensors += outputs
    read = {name for node in nodes for name in node.inputs}
    outputs = tuple(name for name in tensors[2:] if name not in read or rng.random() < 0.1)
    types = dict.fromkeys(tensors, ValueType(np.dtype(np.float32), (2, 2)))
    return Graph(tuple(nodes), ("x", "y"), outputs, types, {}, {"": 21})


def edges_of(graph):
    return {
        (graph.producer[name], index)
        for index, node in enumerate(graph.nodes)
        for name in node.reads
        if name in graph.producer
    }


def invoke(*arguments, succeeds=True):
    """Runs a command in this process, which is quick but skips the mapping of errors to exit codes."""
    result = CliRunner().invoke(app, arguments)
    assert (result.exit_code == 0) == succeeds, (result.exception, result.stderr)
    return result


def run_intarsia(*arguments):
    return subprocess.run([sys.executable, "-m", "intarsia_cli", *arguments], capture_output=True, text=True)

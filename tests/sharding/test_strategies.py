"""Strategies are derived, so each is checked here by running it: its shards must join into the whole result."""

from dataclasses import replace

import numpy as np
import pytest

from intarsia.graph.session import evaluate
from intarsia.layout.mesh import Mesh
from intarsia.layout.placement import placement_text
from intarsia.runtime.sharded.moves import padded_axes
from intarsia.runtime.sharded.shards import holders, joined, shard
from intarsia.sharding.strategies import strategies_of
from tests.support.graphs import graph_of, imported, random_feeds, weights
from tests.support.random_graphs import random_model


def one(operands, call, **constants):
    constants = {name: weights(*v) if isinstance(v, tuple) else np.asarray(v) for name, v in constants.items()}
    return graph_of(f"g ({operands}) => (float[] y) {{ y = {call} }}", **constants)


IMAGE = "float[2,4,6,6] x"
CASES = {
    "product": (
        lambda: one("float[4,8] x", "MatMul(x, w)", w=(8, 6)),
        ["S[0] R > S[0]", "R S[1] > S[1]", "S[1] S[0] > P"],
    ),
    "a bias joins one term of the sum": (
        lambda: one("float[3,8] x", "Gemm <transB=1, alpha=0.5, beta=2.0> (x, w, b)", w=(6, 8), b=(6,)),
        ["R S[0] S[0] > S[1]", "S[1] S[1] P > P"],
    ),
    "a scalar bias would join every term": (
        lambda: one("float[3,8] x", "Gemm(x, w, b)", w=(8, 5), b=np.float32(1)),
        [],
    ),
    "one operand twice": (
        lambda: one("float[4,4] x", "MatMul(x, x)"),
        ["S[0] R > S[0]", "R S[1] > S[1]", "S[1] S[0] > P"],
    ),
    "broadcast": (
        lambda: one("float[4,1,6] x", "Add(x, w)", w=(2, 1)),
        ["S[0] R > S[0]", "R S[0] > S[1]", "S[2] R > S[2]"],
    ),
    "softmax": (lambda: one("float[4,6] x", "Softmax(x)"), ["S[0] > S[0]"]),
    "heads": (lambda: one("float[3,24] x", "Reshape(x, s)", s=[0, 4, -1]), ["S[1] R > S[1]"]),
    "merged axes": (lambda: one("float[3,4,6] x", "Reshape(x, s)", s=[12, 6]), ["S[2] R > S[1]"]),
    "sum": (lambda: one("float[4,6] x", "ReduceSum <keepdims=0> (x, a)", a=[1]), ["S[0] R > S[0]", "S[1] R > P"]),
    "mean": (lambda: one("float[4,6] x", "ReduceMean(x, a)", a=[1]), ["S[0] R > S[0]"]),
    "convolution": (
        lambda: one(IMAGE, "Conv <pads=[1,1,1,1]> (x, w)", w=(8, 4, 3, 3)),
        ["S[0] R > S[0]", "R S[0] > S[1]", "S[1] S[1] > P"],
    ),
    "depthwise": (lambda: one(IMAGE, "Conv <group=4> (x, w)", w=(4, 1, 3, 3)), ["S[0] R > S[0]", "S[1] S[0] > S[1]"]),
    "windows that do not overlap": (
        lambda: one("float[1,3,8,6] x", "MaxPool <kernel_shape=[2,2], strides=[2,2]> (x)"),
        ["S[2] > S[2]"],
    ),
    "groups would shrink": (
        lambda: one("float[1,8,3] x", "GroupNormalization <num_groups=2> (x, g, b)", g=(8,), b=(8,)),
        [],
    ),
    "table": (lambda: one("int64[4] x", "Gather(w, x)", w=(10, 6)), ["R S[0] > S[0]", "S[1] R > S[1]"]),
    "concat": (lambda: one("float[4,6] x", "Concat <axis=1> (x, x)"), ["S[0] S[0] > S[0]"]),
    "position matters": (lambda: one("float[2,4,4] x", "Trilu(x)"), ["S[0] > S[0]"]),
    "expand": (lambda: one("float[1,3] x", "Expand(x, s)", s=[4, 3]), ["R R > S[0]"]),
    "no loops": (lambda: one("float[4,6] x", "CumSum(x, a)", a=1), []),
}


def spelt(strategy):
    return " > ".join(" ".join(map(placement_text, side)) for side in (strategy.operands, strategy.results))


def check_by_running(graph, mesh, uneven=False):
    """Gives the node of each strategy that it ran."""
    checked = []
    wanted = tuple(graph.producer)
    values = {**graph.constants, **(feeds := random_feeds(graph)), **evaluate(replace(graph, outputs=wanted), feeds)}
    for node, strategies in zip(graph.nodes, strategies_of(graph, mesh, uneven), strict=True):
        for strategy in strategies[1:]:
            local, placement = strategy.local, strategy.results[0]
            own_weights, results = local.weights(local.nodes[0]), []
            for device in holders(placement, mesh):
                operands = zip(local.nodes[0].reads, node.reads, strategy.operands, strict=True)
                shards = {name: shard(values[tensor], at, mesh, device) for name, tensor, at in operands}
                constants = {**local.constants, **{name: shards[name] for name in own_weights}}
                results.append(evaluate(replace(local, constants=constants), shards)[local.outputs[0]])
            whole = joined(results, placement, mesh, padded_axes(values[node.writes[0]].shape, placement, mesh))
            np.testing.assert_allclose(
                whole, values[node.writes[0]], 1e-4, 1e-4, err_msg=f"{node.op} {spelt(strategy)}"
            )
            checked.append(node.name)
    return checked


@pytest.mark.parametrize("case", CASES)
def test_an_op_has_the_strategies_that_its_indices_allow(case):
    make, expected = CASES[case]
    graph = make()
    ((replicating, *others),) = strategies_of(graph, Mesh.of((2,)))
    assert set(spelt(replicating).split()) == {"R", ">"}
    assert sorted(map(spelt, others)) == sorted(expected)
    assert len(check_by_running(graph, Mesh.of((2, 2)))) >= 2 * len(expected)  # each along either mesh axis


UNEVEN = {
    "columns": (lambda: one("float[3,5] x", "Gemm(x, w, b)", w=(5, 67), b=(67,)), ["R S[1] S[0] > S[1]"]),
    "no sum takes in padding": (lambda: one("float[3,67] x", "MatMul(x, w)", w=(67, 5)), []),
    "nor does a softmax": (lambda: one("float[67,35] x", "Softmax(x)"), ["S[0] > S[0]"]),
    "whole rows move together": (lambda: one("float[67,9] x", "Reshape(x, s)", s=[67, 3, 3]), ["S[0] R > S[0]"]),
    "merged rows do not": (lambda: one("float[67,3] x", "Reshape(x, s)", s=[201]), []),
    "a shift": (lambda: one("float[67] x", "Pad(x, p)", p=[0, 1]), []),
    "indices": (lambda: one("int64[67] x", "Gather(w, x)", w=(9, 3)), ["R S[0] > S[0]"]),
}


@pytest.mark.parametrize("case", UNEVEN)
def test_a_long_axis_may_be_split_unevenly(case):
    make, expected = UNEVEN[case]
    graph = make()
    assert sorted(map(spelt, strategies_of(graph, Mesh.of((2,)), True)[0][1:])) == expected
    assert len(strategies_of(graph, Mesh.of((2,)))[0]) == 1
    for mesh in (Mesh.of((4,)), Mesh.of((2, 2))):
        assert len(check_by_running(graph, mesh, True)) >= len(expected)


def test_two_mesh_axes_may_cut_two_tensor_axes_that_a_reshape_merges():
    graph = one("float[2,6] x", "Reshape(x, s)", s=[12])
    assert "S[0], S[1] R, R > S[0], S[0]" in map(spelt, strategies_of(graph, Mesh.of((2, 3)))[0])
    check_by_running(graph, Mesh.of((2, 3), [5, 3, 1, 0, 2, 4]))


@pytest.mark.parametrize("seed", range(20))
def test_every_strategy_of_a_random_graph_is_right(seed):
    graph = imported(random_model(seed))
    elementwise = [
        node for node in graph.nodes if node.op in ("Add", "Sub", "Mul", "Max", "Min", "Relu", "Tanh", "Neg")
    ]
    total = 0
    for count in (2, 3):
        checked = check_by_running(graph, Mesh.of((count,)))
        total += len(checked)
        for node in elementwise:  # which can be cut along any axis that divides
            cuts = [size for size in graph.types[node.outputs[0]].dims if size % count == 0]
            assert checked.count(node.name) >= len(cuts), node.name
    assert total

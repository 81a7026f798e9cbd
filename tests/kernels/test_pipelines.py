"""Winograd convolutions and fused attention, on seeded odd sizes, under every schedule that is offered."""

import numpy as np
import pytest

from intarsia.backends.registry import get_backend
from intarsia.layout.order import channels_last
from intarsia.rules import enumerate_candidates, parse_spec
from tests.support.graphs import graph_of, random_feeds, weights
from tests.support.kernels import assert_matches_reference, cpu_target

C = get_backend("c")


def offered(graph, layouts, option):
    return [schedule for schedule in C.schedules(graph, layouts, cpu_target()).schedules if option in schedule]


@pytest.mark.parametrize("seed", range(4))
def test_winograd(seed):
    random = np.random.default_rng(seed)
    batch, (height, width), (depth, outputs) = 1 + seed % 2, random.integers(9, 22, 2), random.integers(16, 50, 2)
    pads = random.integers(0, 3, 4).tolist()
    text = f"""g (float[{batch},{depth},{height},{width}] x) => (float[] y) {{
        c = Conv <pads={pads}> (x, w, b)  y = Relu(c) }}"""
    graph = graph_of(text, w=weights(outputs, depth, 3, 3), b=weights(outputs))
    layouts = dict.fromkeys(("xy", "y", "x", "xy")[seed], channels_last(4))
    schedules = offered(graph, layouts, "winograd")
    assert schedules
    for schedule in schedules:
        assert_matches_reference(graph, random_feeds(graph), 2e-5, layouts=layouts, schedule=schedule)


def attention(heads, queries, keys, size):
    text = f"""g (float[1,{heads},{queries},{size}] q, float[1,{heads},{size},{keys}] k,
                  float[1,{heads},{keys},{size}] v, float[1,1,{queries},{keys}] bias) => (float[] y) {{
        s = MatMul(q, k)  scaled = Div(s, root)  masked = Add(scaled, bias)  p = Softmax(masked)
        bad = IsNaN(p)  clean = Where(bad, zero, p)  o = MatMul(clean, v)
        t = Transpose <perm=[0,2,1,3]> (o)  y = Reshape(t, flat) }}"""
    return graph_of(text, root=np.float32(size**0.5), zero=np.float32(0), flat=[1, queries, -1])


@pytest.mark.parametrize("sizes", [(3, 64, 64, 32), (4, 37, 53, 24), (1, 90, 131, 16)])
def test_attention_keeps_its_scores_out_of_the_workspace(sizes):
    graph = attention(*sizes)
    feeds = random_feeds(graph)
    feeds["bias"][..., 5, :] = feeds["bias"][..., -3:] = -np.inf
    schedules = offered(graph, {}, "strip")
    assert schedules
    scores_bytes = graph.types["s"].nbytes
    for schedule in schedules:
        assert_matches_reference(graph, feeds, schedule=schedule)
        whole, strips = (C.compile(graph, {}, {**schedule, "strip": n}, cpu_target()) for n in (0, schedule["strip"]))
        assert whole.workspace_bytes - strips.workspace_bytes >= 2 * scores_bytes


def test_the_rule_finds_attention_whole():
    graph = attention(2, 8, 8, 4)
    found = enumerate_candidates(graph, parse_spec({"name": "c", "rule": C.rule()}))
    assert "c.attention" in [candidate.rule_name for candidate in found if candidate.nodes == 2 ** len(graph.nodes) - 1]

import numpy as np

from intarsia.rules import enumerate_candidates, members, parse_spec
from tests.support.graphs import graph_of, weights


def results(graph, rule):
    """Each candidate as its nodes' first results."""
    found = enumerate_candidates(graph, parse_spec({"name": "s", "rule": rule}))
    return ["".join(graph.nodes[index].outputs[0] for index in members(each.nodes)) for each in found]


def test_siblings_share_their_one_input_and_the_type_of_their_result():
    text = """g (float[2,4] x, float[2,4] z) => (float[] q, float[] k, float[] n, float[] o, float[] s) {
        p = MatMul(x, w)  q = Add(p, b)  k = MatMul(x, w)  n = MatMul(x, narrow)  o = MatMul(z, w)
        r = MatMul(x, w)  s = Add(r, z) }"""
    graph = graph_of(text, w=weights(4, 4), b=weights(4), narrow=weights(4, 2))
    sub = {"rule": "pattern", "pattern": "Add(MatMul(_, _), _) | MatMul(_, _)"}
    assert results(graph, {"rule": "siblings", "sub": sub}) == ["pqkr"]


def test_widening_takes_only_unshared_nodes_of_one_operand():
    text = """g (float[4,2] x) => (float[] y, float[] a) {
        a = Transpose(x)  b = Transpose(a)  c, d = Split<num_outputs=2>(b)  e = Mul(c, two)  f = Transpose(e)
        p = MatMul(f, d)  t = Transpose(p)  u = Mul(t, two)  y = Mul(u, w) }"""
    graph = graph_of(text, two=np.float32(2), w=weights(2))
    sub = {"rule": "pattern", "pattern": "MatMul(_, _)"}
    assert results(graph, {"rule": "widen", "sub": sub, "through": ["Transpose", "Split", "Mul"]}) == ["bcefptu"]

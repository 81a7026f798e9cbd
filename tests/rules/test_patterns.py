import pytest

from intarsia.rules import apply_spec, enumerate_candidates, parse_spec
from tests.rules.support import found_by, parse_graph

GRAPH = parse_graph("""
g (float[N,4] x, float[2,4] y) => (float[A,B] custom)
<float top = {6}, float tenth = {0.1}, int64[2] dims = {-1,4}, float[4] bias = {1,2,3,4}> {
  [clip] clip = Clip(x, , top)
  [leaky] leaky = LeakyRelu<alpha = 0.2>(clip)
  [scale] scale = Mul(tenth, leaky)
  [view] view = Reshape(scale, dims)
  [shift] shift = Sub(view, bias)
  [flip] flip = Transpose<perm = [1,0]>(y)
  [split] lo, hi = Split<num_outputs = 2>(flip)
  [gelu] gelu = Gelu<approximate = "tanh">(hi)
  [custom] custom = acme.Blend(shift, gelu, lo)
}""")


def pattern(text, *where):
    return {"rule": "pattern", "pattern": text, "where": list(where)}


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        (pattern("Clip(_, _, const)"), ["clip"]),
        (pattern("Clip(_, $low, _)"), []),
        (pattern("Clip(_, const, _)"), []),
        (pattern("Clip(_, _, _, ...)"), ["clip"]),
        (pattern("Clip(_, _, _, _, ...)"), []),
        (pattern("Sub(const, _)"), []),
        (pattern("Gelu(Split(_))"), ["split gelu"]),
        (pattern("acme.Blend(*(...), ...)"), ["shift custom"]),
        (pattern("Gelu?(_)"), []),
        (pattern("Gelu(_ | Split(_))"), ["gelu"]),
        (pattern("Gelu((Split(_) | _))"), ["split gelu"]),
        (pattern("Mul(LeakyRelu(_), $k)", {"of": "k", "prop": "value", "eq": 0.1}), ["leaky scale"]),
        (pattern("Mul(_, $k)", {"of": "k", "prop": "value", "min": 0.2}), []),
        (pattern("Sub(_, $k)", {"of": "k", "prop": "value", "eq": 1}), []),
        (pattern("$n:*(...)", {"of": "n", "attr": "alpha", "min": 0.2, "max": 0.2}), ["leaky"]),
        (pattern("$n:*(...)", {"of": "n", "attr": "approximate", "in": ["tanh"]}), ["gelu"]),
        (pattern("$n:*(...)", {"of": "n", "attr": "approximate", "min": 0}), []),
        (pattern("$n:*(...)", {"of": "n", "attr": "perm", "eq": [1, 0]}), ["flip"]),
        (pattern("$n:*(...)", {"of": "n", "attr": "axis", "eq": 0}), ["split"]),
        (pattern("Clip($v, ...)", {"of": "v", "prop": "shape", "eq": [None, 4]}), ["clip"]),
        (pattern("Clip($v, ...)", {"of": "v", "prop": "shape", "eq": [None]}), []),
        (pattern("Clip($v, ...)", {"of": "v", "dim": 2, "min": 0}), []),
        (pattern("Clip($v, ...)", {"of": "v", "prop": "rank", "multiple_of": 2}), ["clip"]),
    ],
    ids=str,
)
def test_matches(rule, expected):
    assert found_by(GRAPH, rule) == expected


def test_const_binds_weights_but_not_scalars_or_shape_parameters():
    spec = parse_spec({"name": "s", "rule": pattern("Sub(Reshape(Mul(_, const), const), const)")})
    assert [candidate.constants for candidate in enumerate_candidates(GRAPH, spec)] == [("bias",)]


@pytest.mark.parametrize(
    ("rule", "words"),
    [
        (pattern("Sub(Reshape(Add(_, _), _), _)"), ["at 'shift'", "matched view, shift", "from Mul", "needs Add"]),
        (pattern("Transpose(const)"), ["at 'flip'", "operand 0 of 'flip' ('y') is not a constant"]),
        (pattern("LeakyRelu(Clip(_))"), ["'clip' has 3 operand(s)", "needs 1"]),
        (pattern("Sub($v, $v)"), ["'bias'", "is not 'view'"]),
        (pattern("$n:LeakyRelu(_)", {"of": "n", "attr": "alpha", "eq": 0.5}), ["alpha is 0.2", "eq 0.5"]),
        (pattern("Conv(...)"), ["needs Conv", "The graph has Clip, Gelu"]),
        (pattern("Gelu?(_)"), ["holds no node"]),
    ],
    ids=str,
)
def test_the_nearest_miss_says_what_failed(rule, words):
    spec = parse_spec({"name": "s", "rule": {"rule": "union", "subs": [pattern("Gelu(_)"), rule]}})
    (unmatched,) = apply_spec(GRAPH, spec).unmatched
    for expected in ["rule.subs[1]", *words]:
        assert expected in unmatched.explain(GRAPH)

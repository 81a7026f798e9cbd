"""The least integer divided by -1 wraps round. The processor's own instruction would kill this process."""

import numpy as np
import pytest

import intarsia
from intarsia.errors import BadInputError
from intarsia.graph.session import evaluate
from tests.support.graphs import graph_of, model_of, saved
from tests.support.jobs import tune_locally
from tests.support.kernels import run_region


@pytest.mark.parametrize("backend", ["c", "onnxruntime"])
@pytest.mark.parametrize("dtype", ["int8", "int16", "int32", "int64"])
def test_in_a_step(dtype, backend):
    divisions = [f"{op}({operands})" for op in ("Div", "Mod", "Mod<fmod=1>") for operands in ("x, z", "x, s", "x, c")]
    outputs = [f"y{number}" for number in range(len(divisions))]
    body = " ".join(f"{name} = {division}" for name, division in zip(outputs, divisions, strict=True))
    text = f"g ({dtype}[2] x, {dtype}[2] z, {dtype} s) => ({', '.join(outputs)}) {{ {body} }}"
    least, minus_one = np.iinfo(dtype).min, np.array(-1, dtype)
    feeds = {"x": np.array([least, 7], dtype), "z": np.full(2, minus_one), "s": minus_one}
    results = run_region(graph_of(text, c=minus_one), feeds, backend=backend)
    assert [results[name].tolist() for name in outputs] == [[least, -7]] * 3 + [[0, 0]] * 6


def test_among_constants_that_the_import_folds():
    graph = graph_of("g (int64[1] x) => (y) { q = Div(a, b)  y = Add(x, q) }", a=[-(2**63)], b=[-1])
    assert evaluate(graph, {"x": np.array([1])})["y"].tolist() == [1 - 2**63]


@pytest.mark.filterwarnings("ignore::intarsia.FallbackWarning")
def test_in_a_body_and_in_the_fallback(tmp_path):
    text = """g (int32[n] x, int32[n] z, bool c) => (int32[n] y) {
        y = If <then_branch = a () => (int32[n] r) { t = Identity(x)  u = Identity(z)  q = Div(t, u)  r = Identity(q) },
                else_branch = b () => (int32[n] r) { r = Identity(x) }> (c) }"""
    finish = tune_locally(saved(model_of(text), tmp_path), tmp_path, dims={"n": 2}, backends=["onnxruntime"])
    plan = intarsia.load_plan(finish.plan)
    for size in (2, 3):
        feeds = {"x": np.full(size, -(2**31), np.int32), "z": np.full(size, -1, np.int32), "c": np.array(True)}
        assert plan.run(feeds)["y"].tolist() == [-(2**31)] * size
    assert plan.fallback_runs
    with pytest.raises(BadInputError, match="division by zero"):
        plan.run(feeds | {"z": np.zeros(3, np.int32)})

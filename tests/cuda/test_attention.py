"""Attention spelled as small ops, as one cuDNN graph."""

import json
import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from benchmarks.skeleton import seeded
from intarsia.backends.cuda.cudnn import CudnnBackend
from intarsia.errors import UnsupportedError
from intarsia.frontend.precision import with_precision
from intarsia.graph.ort_session import OrtSession
from intarsia.graph.session import evaluate
from intarsia.measure.compare import worst_difference
from intarsia.rules import enumerate_candidates, members, parse_spec
from intarsia.runtime.plan import Plan
from intarsia.tuning.building import PlanBuilder
from tests.cuda.cases import case
from tests.cuda.library_cases import ATTENTIONS
from tests.cuda.planning import planned
from tests.cuda.simulated.driver import build_driver
from tests.cuda.support import TARGET, assert_matches, check_backend, feeds_for, retyped, run_on_engine

BACKEND = CudnnBackend()
MASK_VALUES = [np.finfo(np.float32).min, -1e9, -1e4, -np.inf]


def candidates(graph):
    return [each.nodes for each in enumerate_candidates(graph, parse_spec({"name": "cudnn", "rule": BACKEND.rule()}))]


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("name", ATTENTIONS)
def test_each_spelling_is_found_whole_and_matches_the_reference(engine, cudnn_log, name, dtype):
    region = retyped(ATTENTIONS[name](), dtype)
    assert 2 ** len(region.nodes) - 1 in candidates(region)
    check_backend(engine, BACKEND, region, {})
    assert [node["tag"] for node in cudnn_log[0].graph["nodes"]] == ["SDPA"]


def test_cudnn_has_an_engine_for_each_and_compiles_one(tmp_path):
    build_driver(tmp_path)
    environment = {**os.environ, "LD_LIBRARY_PATH": str(tmp_path)}
    command = [sys.executable, "-m", "tests.cuda.simulated.driver"]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    plans = json.loads(done.stdout)
    assert len(plans) == 2 * len(ATTENTIONS) and all(plans.values())


_INPUTS = "float[2,4,8] q, float[2,4,8] k, float[2,4,8] v, float[4,4] mask"
_SCORES = "t = Transpose<perm=[0,2,1]>(k); s = MatMul(q, t)"


def attention(middle, inputs=_INPUTS):
    body = f"{_SCORES}; {middle}; y = MatMul(p, v)"
    return retyped(case(inputs, body, two=np.float32(2), minus=np.float32(-1))(), "float16")


def test_a_softmax_in_float32_is_taken_too(engine, cudnn_log):
    halves = _INPUTS.replace("float", "float16")
    body = f"{_SCORES}; w = Cast<to=1>(s); x = Softmax(w); p = Cast<to=10>(x); y = MatMul(p, v)"
    region = case(halves, body, "float16 y")()
    assert 2 ** len(region.nodes) - 1 in candidates(region)
    check_backend(engine, BACKEND, region, {})


@pytest.mark.parametrize("precision", ["fp16", "bf16"])
@pytest.mark.parametrize("hidden", MASK_VALUES)
def test_a_row_that_is_masked_whole_is_as_in_the_model(engine, cudnn_log, precision, hidden):
    check_masked_rows(engine, precision, hidden)


def check_masked_rows(engine, precision, hidden, target=TARGET):
    """As in a left-padded decoder. The four masks give a plain mean twice, the unmasked row, and zeros."""
    body = f"a = Where(seen, zero, hidden); {_SCORES}; m = Add(s, a); w = Softmax(m); n = IsNaN(w);"
    inputs = _INPUTS.replace("float[4,4] mask", "bool[4,4] seen")
    model = case(
        inputs, f"{body} p = Where(n, zero, w); y = MatMul(p, v)", zero=np.float32(0), hidden=np.float32(hidden)
    )()
    feeds = feeds_for(model, seen=np.tril(np.ones((4, 4))) * [0, 0, 1, 1])
    graph = with_precision(model, precision)
    largest = max(candidates(graph), key=int.bit_count)
    region = graph.extract(members(largest))
    earlier = graph.extract([n for n in range(len(graph.nodes) - 1) if not largest >> n & 1])
    operands = {name: value.astype(graph.types[name].dtype) for name, value in evaluate(earlier, feeds).items()}
    for outputs in run_on_engine(engine, BACKEND, region, {}, {}, operands, target):
        assert_matches({"y": outputs[region.outputs[0]]}, evaluate(model, feeds))


def test_left_padded_distilgpt2_in_float16(cublas_log, cudnn_log, tmp_path):
    check_left_padding(tmp_path)
    assert sum(call.graph["nodes"][0]["tag"] == "SDPA" for call in cudnn_log) >= 2


def check_left_padding(folder, device=TARGET.device):
    """The real export's first layers, with a small vocabulary. The padding's own rows are masked whole."""
    model = seeded("distilgpt2", {50257: 40})
    workload, cover = planned(model, "fp16", folder, device)
    builder = workload.open(PlanBuilder)
    plan = Plan(builder.manifest(cover, builder.build(cover).program), fall_back=False)
    feeds = {"input_ids": np.arange(64)[None] % 40, "attention_mask": (np.arange(64)[None] >= 20).astype(np.int64)}
    (expected,) = OrtSession(model.SerializeToString(), {}, 1, optimize=False).run(feeds)
    found = worst_difference(plan.run(feeds), {"logits": expected})
    assert found.error < 2e-2, found.detail


def test_a_masks_own_factor_may_be_left_outside():
    graph = attention("big = Mul(mask, two); m = Add(s, big); p = Softmax(m)")
    with pytest.raises(UnsupportedError, match="as they are"):
        BACKEND.layouts(graph, [{}], TARGET)
    assert 0b111011 in candidates(graph)
    assert BACKEND.layouts(graph.extract(members(0b111011)), [{}], TARGET)


REFUSALS = {
    "float16 and bfloat16 only": ATTENTIONS["as PyTorch exports it"],
    "along the keys only": lambda: attention("p = Softmax<axis=1>(s)"),
    "no place for Add": lambda: attention("m = Add(s, mask); d = Div(m, two); p = Softmax(d)"),
    "no place for Where": lambda: attention("w = Softmax(s); n = IsNaN(w); p = Where(n, two, w)"),
    "no place for Relu": lambda: attention("w = Softmax(s); p = Relu(w)"),
    "not a positive": lambda: attention("d = Mul(s, minus); p = Softmax(d)"),
    "for each head": lambda: attention("p = Softmax(s)", _INPUTS.replace("[2,4,8] k", "[1,4,8] k")),
    "multiple of 8": lambda: attention("p = Softmax(s)", _INPUTS.replace("8] v", "4] v")),
    "not dense": lambda: attention("m = Add(s, mask); p = Softmax(m)", _INPUTS.replace("[4,4]", "[4,1]")),
    "one result": lambda: replace(attention("p = Softmax(s)"), outputs=("p", "y")),
}


@pytest.mark.parametrize("reason", REFUSALS)
def test_what_the_call_cannot_do_is_refused_without_a_device(reason):
    with pytest.raises(UnsupportedError, match=reason):
        BACKEND.layouts(REFUSALS[reason](), [{}], TARGET)

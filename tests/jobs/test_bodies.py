"""The bodies of If, Loop and Scan are partitioned and tuned like models."""

import warnings
from dataclasses import replace

import numpy as np
import onnx
import pytest

import intarsia
from intarsia.tuning.judge import Judge
from tests.ranges.test_jobs import assert_close, reference, tuned
from tests.support.graphs import model_of, weights
from tests.support.jobs import tune_remotely

CONSTANTS = {"w": weights(64, 64), "v": weights(64, 64, seed=1), "three": np.int64(3), "limit": np.float32(1e3)}
BRANCHES = """g (float[n,64] x, bool first) => (float[n,?] y) {
    y = If (first) <
        then_branch = a () => (float[n,64] p) { m = MatMul(x, w)  p = Tanh(m) },
        else_branch = b () => (float[n,128] q) { k = MatMul(x, v)  q = Concat <axis=1> (k, x) }> }"""
LOOP = """g (float[8,64] x, int64 turns, bool go) => (float[8,64] y, float[?,8,64] trail) {
    y, trail = Loop (turns, go, x) <body = b (int64 i, bool on, float[8,64] h)
        => (bool more, float[8,64] n, float[8,64] t) {
        odd = Greater(i, three)
        m = If (odd) <
            then_branch = c () => (float[8,64] p) { p = MatMul(h, w) },
            else_branch = d () => (float[8,64] q) { q = MatMul(h, v) }>
        n = Add(m, x)  t = Tanh(n)  peak = ReduceMax <keepdims=0> (n)  more = Less(peak, limit) }> }"""
SCAN = """g (float[4,64] start, float[4,steps,64] xs) => (float[4,64] last, float[4,64,steps] all) {
    last, all = Scan <num_scan_inputs=1, scan_input_axes=[1], scan_input_directions=[1], scan_output_axes=[-1],
        scan_output_directions=[1], body = b (float[4,64] h, float[4,64] x) => (float[4,64] n, float[4,64] o) {
            m = MatMul(h, w)  s = Add(m, x)  n = Tanh(s)  o = Mul(n, x) }> (start, xs) }"""
ONE_FITS = """g (float[2,n] x, int64 rate) => (float[2,64] y) {
    wide = Equal(rate, three)
    y = If (wide) <
        then_branch = a () => (float[2,64] p) { p = MatMul(x, w) },
        else_branch = b () => (float[2,64] q) { d = Concat <axis=1> (x, x)  q = MatMul(d, v) }> }"""


def normal(*shape):
    return np.random.default_rng(sum(shape)).standard_normal(shape, np.float32)


@pytest.fixture
def bodies_win(monkeypatch):
    """These bodies are too small to be sure of winning their race."""
    duel = Judge.duel

    def biased(judge, holder, challenger):
        return challenger if challenger.bodies and judge.check(challenger).passed else duel(judge, holder, challenger)

    monkeypatch.setattr(Judge, "duel", biased)


def flow_of(plan):
    (flow,) = (step.control for step in plan.manifest.variants[0].program.steps if step.control)
    return flow


def assert_right(plan, model, *requests):
    for feeds in requests:
        assert_close(plan.run(feeds), reference(model)(feeds))
    assert not plan.fallback_runs


def test_both_branches_run_in_generated_kernels_at_every_size(tmp_path, bodies_win):
    model = model_of(BRANCHES, **CONSTANTS)
    saved = tuned(model, tmp_path, dims={"n": "2..30"})
    plan = intarsia.load_plan(saved.plan)
    bodies = flow_of(plan).bodies
    assert len(bodies) == 2
    assert {step.backend for body in bodies.values() for step in body.program.steps} == {"c"}
    assert [part.rule_name for part in saved.result.partitions] == ["bodies"]
    assert_right(plan, model, *({"x": normal(n, 64), "first": np.array(n % 2 == 0)} for n in (2, 7, 30, 29)))


def test_a_branch_without_a_program_runs_in_the_runtime(tmp_path, bodies_win):
    model = model_of(BRANCHES, **CONSTANTS)
    manifest = intarsia.load_plan(tuned(model, tmp_path, dims={"n": 8}).plan).manifest
    del flow_of(intarsia.Plan(manifest)).bodies["else_branch"]
    assert_right(intarsia.Plan(replace(manifest)), model, {"x": normal(8, 64), "first": np.array(False)})


def test_a_loop_with_a_branch_in_it_ends_by_count_or_by_condition(tmp_path, bodies_win):
    model = model_of(LOOP, **CONSTANTS)
    plan = intarsia.load_plan(tuned(model, tmp_path).plan)
    assert any(step.control for step in flow_of(plan).bodies["body"].program.steps)
    cases = [(1, 7, True), (1, 0, True), (1, 5, False), (200, 40, True)]
    requests = [{"x": normal(8, 64) * scale, "turns": np.array(n), "go": np.array(go)} for scale, n, go in cases]
    assert_right(plan, model, *requests)
    assert len(plan.run(requests[-1])["trail"]) < 40


def test_a_scan_of_any_length_follows_its_axes_and_directions(tmp_path, bodies_win):
    model = model_of(SCAN, **CONSTANTS)
    plan = intarsia.load_plan(tuned(model, tmp_path, dims={"steps": "1..12"}).plan)
    assert flow_of(plan).op == "Scan"
    assert_right(plan, model, *({"start": normal(4, 64), "xs": normal(4, steps, 64)} for steps in (1, 5, 12)))


def test_the_only_branch_that_fits_the_sizes_is_inlined_and_guarded(tmp_path):
    model = model_of(ONE_FITS, **CONSTANTS)
    np.savez(tmp_path / "sample.npz", rate=np.array(3))
    saved = tuned(model, tmp_path, inputs=tmp_path / "sample.npz", dims={"n": 64})
    assert {part.backend for part in saved.result.partitions} == {"c"}
    plan = intarsia.load_plan(saved.plan)
    assert_right(plan, model, {"x": normal(2, 64), "rate": np.array(3)})
    with warnings.catch_warnings(action="ignore"), pytest.raises(intarsia.BadInputError, match="fails on these inputs"):
        plan.run({"x": normal(2, 64), "rate": np.array(4)})


def test_a_worker_tunes_bodies_across_its_checkpoints(service, tmp_path):
    model = model_of(BRANCHES, **CONSTANTS)
    onnx.save(model, tmp_path / "model.onnx")
    job = tune_remotely(service, tmp_path / "model.onnx", tmp_path / "p.plan", dims={"n": 512}, backends=["c"])
    assert job.max_error is not None
    requests = ({"x": normal(512, 64), "first": np.array(first)} for first in (True, False))
    assert_right(intarsia.load_plan(tmp_path / "p.plan"), model, *requests)

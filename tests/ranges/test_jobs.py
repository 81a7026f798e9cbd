"""Ranged plans from whole jobs: bands, the fallback, shared weights, and sessions."""

import pickle
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import onnx
import pytest
from onnx import TensorProto
from tokenizers import Tokenizer
from tokenizers.models import WordLevel
from tokenizers.pre_tokenizers import Whitespace

import intarsia
from intarsia.graph.ort_session import OrtSession
from intarsia.jobs.explanation import Explanation
from intarsia.measure.compare import worst_difference
from intarsia.runtime.cpu import generated
from intarsia.runtime.file import read_plan
from intarsia.tuning.kernel_bench import Trial
from intarsia.tuning.planner import Planner
from intarsia.tuning.records import Round
from tests.packaging.checkout import ROOT
from tests.ranges.models import OpenGraph, decoder
from tests.support.graphs import model_of, weights
from tests.support.jobs import tune_locally, workload_of

DECODER_DIMS = {"batch": "1..2", "seq": "1..8", "past": "0..20", "total": "past+seq"}


def tuned(model, folder, **options):
    onnx.save(model, folder / "model.onnx")
    return tune_locally(folder / "model.onnx", folder, backends=["c"], **options)


def reference(model):
    session, names = OrtSession(model.SerializeToString(), {}, 1, optimize=False), [o.name for o in model.graph.output]
    return lambda feeds: dict(zip(names, session.run(feeds), strict=True))


def assert_close(ours, expected):
    found = worst_difference(ours, {name: expected[name] for name in ours})
    assert found.error <= 1e-4, found.detail


@pytest.fixture(scope="module")
def decoding(tmp_path_factory):
    model = decoder()
    saved = tuned(model, tmp_path_factory.mktemp("decoder"), dims=DECODER_DIMS, state=["past.*=present.*"])
    return saved, reference(model)


def converse(plan, expect, batch, lengths, seed=0):
    """Runs a session beside the reference, which carries its cache by hand."""
    session, random = plan.session(), np.random.default_rng(seed)
    cache = {f"past.0.{part}": np.zeros((batch, 2, 0, 8), np.float32) for part in "kv"}
    for length in lengths:
        feeds = {
            "input_ids": random.integers(0, 50, (batch, length)),
            "attention_mask": np.ones((batch, session.length + length), int),
        }
        outputs, expected = session.run(feeds), expect(feeds | cache)
        assert list(outputs) == ["logits"]
        assert_close(outputs, expected)
        cache = {name: expected[name.replace("past", "present")] for name in cache}
    return session


def step(session, token=1):
    return session.run({"input_ids": np.full((1, 1), token), "attention_mask": np.ones((1, session.length + 1), int)})


def test_a_job_reports_each_band(decoding):
    result = decoding[0].result
    assert [size.band for size in result.sizes] == [{"batch*seq": (1, 1)}, {"batch*seq": (2, 16)}]
    for size in result.sizes:
        ((low, high),) = size.band.values()
        assert low <= size.dims["batch"] * size.dims["seq"] <= high
        assert size.dims["total"] == size.dims["past"] + size.dims["seq"]
    (wide,) = Explanation.model_validate_json(decoding[0].explanation.read_bytes()).other_sizes
    assert wide.types["present.0.k"] == "float32[batch,2,(seq + past),8]"


def test_a_plan_tells_its_inputs_and_ranges(decoding):
    plan = intarsia.load_plan(decoding[0].plan)
    assert plan.ranges == {"batch": (1, 2), "seq": (1, 8), "past": (0, 20), "total": (1, 28)}
    assert (plan.inputs["input_ids"].dtype, plan.inputs["input_ids"].shape) == (np.int64, ("batch", "seq"))


@pytest.mark.parametrize("batch", [1, 2])
def test_prompts_and_steps_share_one_plan(decoding, batch):
    plan = pickle.loads(pickle.dumps(intarsia.load_plan(decoding[0].plan)))
    assert converse(plan, decoding[1], batch, [5, 1, 1, 8, 1, 3]).length == 19
    assert plan.fallback_runs == {}


def test_run_still_takes_and_returns_the_cache(decoding):
    random = np.random.default_rng(0)
    feeds = {f"past.0.{part}": random.standard_normal((2, 2, 7, 8), np.float32) for part in "kv"}
    feeds |= {"input_ids": random.integers(0, 50, (2, 3)), "attention_mask": np.ones((2, 10), int)}
    outputs = intarsia.load_plan(decoding[0].plan).run(feeds)
    assert len(outputs) == 3
    assert_close(outputs, decoding[1](feeds))


def test_the_cache_is_appended_to_where_it_lies(decoding):
    session = converse(intarsia.load_plan(decoding[0].plan), decoding[1], 1, [4])
    before = session._resident.arrays(*session._stored)["past.0.k"]
    step(session)
    after = session._resident.arrays(*session._stored)["past.0.k"]
    assert (after.ctypes.data, after.shape[2]) == (before.ctypes.data, 5)


def test_a_session_that_is_full_or_given_a_bad_token_keeps_its_state(decoding):
    plan = intarsia.load_plan(decoding[0].plan)
    session, twin = (converse(plan, decoding[1], 1, [8, 8, 4]) for _ in range(2))
    with pytest.raises(intarsia.BadInputError, match="index outside"):
        step(session, token=50)
    np.testing.assert_array_equal(step(session)["logits"], step(twin)["logits"])
    with pytest.raises(intarsia.CapacityError, match="has 21 entries, and the plan takes at most 20"):
        step(session)
    assert session.length == 21
    session.reset()
    np.testing.assert_array_equal(step(session)["logits"], step(plan.session())["logits"])


def test_sessions_run_in_threads(decoding):
    plan = intarsia.load_plan(decoding[0].plan)
    with ThreadPoolExecutor(4) as pool:
        lengths = pool.map(lambda n: converse(plan, decoding[1], 1, [1 + n, *[1] * 12], n).length, range(8))
    assert list(lengths) == list(range(13, 21))


def test_sizes_outside_the_ranges_run_in_the_fallback_with_one_warning(decoding):
    plan = intarsia.load_plan(decoding[0].plan)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        converse(plan, decoding[1], 1, [9, 1, 10, 1])
    assert [warning.category for warning in caught] == [intarsia.FallbackWarning]
    assert "seq=1..8" in str(caught[0].message)
    assert sum(plan.fallback_runs.values()) == 2


def test_bands_share_their_packed_weights(decoding):
    def packs(manifest):
        known = set(generated._packed_weights)
        plan = intarsia.Plan(manifest)
        return plan, len(set(generated._packed_weights) - known)

    whole, first = read_plan(decoding[0].plan), read_plan(decoding[0].plan)
    assert len(whole.variants) == 2
    assert packs(whole)[1] == packs(replace(first, variants=first.variants[:1]))[1] == 5


def test_state_of_a_fixed_size_starts_as_zeros(tmp_path):
    g = OpenGraph(0)
    memory = g.add("Add", [g.input((1, 4), "sum"), g.input((1, 4), "x")], name="new_sum")
    saved = tuned(g.model(g.add("Neg", [memory], name="y"), memory), tmp_path, state=["sum=new_sum"])
    session, x = intarsia.load_plan(saved.plan).session(), np.ones((1, 4), np.float32)
    assert [session.run({"x": x})["y"][0, 0] for _ in range(3)] == [-1, -2, -3]
    with pytest.raises(intarsia.BadInputError, match="keeps 'sum' itself"):
        session.run({"x": x, "sum": x})


def test_a_runtime_step_and_an_output_get_the_sizes_of_each_run(tmp_path):
    g = OpenGraph(0)
    x = g.input(("n", 6))
    best = g.add("Neg", [g.add("Atan", [g.add("Relu", [x])])])
    picked = g.add("OneHot", [g.constant([0]), g.size(x, 0), g.constant(np.array([0, 1], np.float32))])
    model = g.model(best, picked, g.size(x, 0))
    model.graph.output[2].type.tensor_type.elem_type = TensorProto.INT64
    plan = intarsia.load_plan(tuned(model, tmp_path, dims={"n": "1..16"}).plan)
    for rows in (3, 16, 1, 9):
        feeds = {x: np.random.default_rng(rows).standard_normal((rows, 6), np.float32)}
        assert_close(plan.run(feeds), reference(model)(feeds))
    assert plan.fallback_runs == {}


def example(name, folder, plan, *arguments):
    """With a tokenizer whose words are the numbers up to 50."""
    tokenizer = Tokenizer(WordLevel({str(number): number for number in range(50)}, "0"))
    tokenizer.pre_tokenizer = Whitespace()
    tokenizer.save(str(folder / "tokenizer.json"))
    command = [sys.executable, ROOT / "examples" / name, plan, folder / "tokenizer.json", *arguments]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def test_the_example_generates_the_tokens_that_the_model_would(decoding, tmp_path):
    tokens, empty = [7, 3, 21], {f"past.0.{part}": np.zeros((1, 2, 0, 8), np.float32) for part in "kv"}
    for _ in range(5):
        feeds = {"input_ids": np.array([tokens]), "attention_mask": np.ones((1, len(tokens)), int)}
        tokens.append(int(decoding[1](feeds | empty)["logits"][0, -1].argmax()))
    assert example("generate_text.py", tmp_path, decoding[0].plan, "7 3 21", "5").split() == list(map(str, tokens))


def test_the_example_embeds_a_file_of_sentences(tmp_path):
    g, table = OpenGraph(0), np.random.default_rng(0).standard_normal((50, 8), np.float32)
    ids = g.input(("batch_size", "sequence_length"), "input_ids", TensorProto.INT64)
    model = g.model(g.add("Gather", [g.constant(table), ids], name="last_hidden_state"))
    plan = tuned(model, tmp_path, dims={"batch_size": "1..2", "sequence_length": "1..8"}).plan
    sentences = [[4, 9, 2], [11], [5, 5, 30, 1, 8]]
    (tmp_path / "text").write_text("".join(f"{' '.join(map(str, words))}\r\n" for words in sentences), "utf-8-sig")
    said = example("embed_sentences.py", tmp_path, plan, tmp_path / "text", tmp_path / "out.npy")
    assert "3 sentences, with 0 runs in the fallback" in said
    totals = np.array([table[words].sum(0) for words in sentences])
    np.testing.assert_allclose(np.load(tmp_path / "out.npy"), totals / np.linalg.norm(totals, axis=1)[:, None], 1e-5)


def test_a_range_with_a_step_serves_a_model_that_halves_and_doubles_its_image(tmp_path):
    text = """g (float[1,8,h,16] x) => (float[1,8,h,16] y) {
        low = Conv <strides=[4,4]> (x, w)  high = Resize(low, , scales)  y = Add(x, high) }"""
    model = model_of(text, w=weights(8, 8, 4, 4), scales=np.array([1, 1, 4, 4], np.float32))
    with pytest.raises(intarsia.BadInputError, match="give a range a step"):
        tuned(model, tmp_path, dims={"h": "8..400"})
    with pytest.raises(ValueError, match="multiples of the step"):
        tuned(model, tmp_path, dims={"h": "9..400/4"})
    saved = tuned(model, tmp_path, dims={"h": "8..400/4"})
    assert [size.band["h"] for size in saved.result.sizes] == [(8, 56), (60, 400)]
    plan = intarsia.load_plan(saved.plan)
    for height in (8, 56, 60, 124, 400):
        feeds = {"x": weights(1, 8, height, 16)}
        assert_close(plan.run(feeds), reference(model)(feeds))
    assert plan.ranges == {"h": (8, 400)}
    assert not plan.fallback_runs
    with pytest.warns(intarsia.FallbackWarning), pytest.raises(intarsia.BadInputError):
        plan.run({"x": weights(1, 8, 62, 16)})


def test_a_ranged_kernel_does_all_its_work_while_it_is_timed(tmp_path):
    model = model_of("g (float[n,256] x) => (float[n,256] y) { y = MatMul(x, w) }", w=weights(256, 256))
    onnx.save(model, tmp_path / "model.onnx")
    workload = workload_of(tmp_path / "model.onnx", tmp_path, backends=["c"], dims={"n": "16..200"}, threads=2)
    (item,) = workload.open(Planner).next_round(Round.FIRST_COVERS, [], {}).missing
    workload.values.ensure(["x", "y"])
    trial = Trial.of(workload, item, workload.values)
    executor, _, on_device = trial.load(workload.compile(item, {}))
    result = executor._views[executor._program.outputs[0]]
    result[...] = 0
    trial.stopwatch(executor, on_device)()
    assert_close({"y": result}, trial.expected)

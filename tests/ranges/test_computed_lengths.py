"""Sizes that depend on values: what follows them runs in generated kernels, at lengths that tuning never saw."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest

import intarsia
from intarsia.errors import BadInputError
from intarsia.export.c.folder import export_c
from intarsia.export.onnx import export_onnx
from intarsia.runtime.file import read_plan
from tests.ranges.test_jobs import assert_close, reference, tuned
from tests.support.graphs import model_of, weights

# As in a speech model: each token lasts some frames, and a vocoder turns the frames into samples.
SPEECH = """g (float[1,16,tokens] text, float[1,1,tokens] durations)
    => (float[1,4,?] sound, float[1,16,tokens] hidden) {
    hidden = Conv <pads=[1,1]> (text, w0)
    ends = CumSum(durations, last)  total = ReduceMax <keepdims=0> (ends)  frames = Cast <to=7> (total)
    count = Cast <to=1> (frames)  places = Range(zero, count, one)  column = Unsqueeze(places, second)
    before = Less(column, ends)  starts = Sub(ends, durations)  after = GreaterOrEqual(column, starts)
    both = And(before, after)  path = Cast <to=1> (both)  across = Transpose <perm=[0,2,1]> (path)
    spread = MatMul(hidden, across)
    width = Unsqueeze(frames, first)  shape = Concat <axis=0> (head, width)  halves = Expand(half, shape)
    shifted = Add(spread, halves)  smooth = Conv <pads=[2,2]> (shifted, w1)  active = Tanh(smooth)
    sound = ConvTranspose <strides=[2], pads=[1,1]> (active, w2) }"""
SPEECH_CONSTANTS = {
    **{"w0": weights(16, 16, 3), "w1": weights(16, 16, 5), "w2": weights(16, 4, 4), "head": [1, 16]},
    **{"last": -1, "first": [0], "second": [1], "zero": np.float32(0), "one": np.float32(1), "half": np.float32(0.5)},
}
KEPT_ROWS = """g (float[40,32] rows, float[40] scores) => (float[?,8] y) {
    good = Greater(scores, zero)  kept = Compress <axis=0> (rows, good)
    product = MatMul(kept, w)  y = Relu(product) }"""


def utterance(tokens, longest, seed=0):
    random = np.random.default_rng(seed)
    durations = random.integers(1, longest + 1, (1, 1, tokens)).astype(np.float32)
    return {"text": random.standard_normal((1, 16, tokens), np.float32), "durations": durations}


def rows(count, seed=0):
    random = np.random.default_rng(seed)
    scores = random.permutation(np.arange(40) < count).astype(np.float32)
    return {"rows": random.standard_normal((40, 32), np.float32), "scores": scores}


def tuned_on(sample, model, folder, **options):
    np.savez(folder / "sample.npz", **sample)
    return tuned(model, folder, inputs=folder / "sample.npz", **options)


@pytest.fixture(scope="module")
def speech(tmp_path_factory):
    model = model_of(SPEECH, **SPEECH_CONSTANTS)
    return tuned_on(utterance(9, 4), model, tmp_path_factory.mktemp("speech"), dims={"tokens": "2..24"}), model


def test_everything_after_a_computed_length_is_generated(speech):
    assert {part.backend for part in speech[0].result.partitions} == {"c"}


def test_lengths_far_from_the_sample_are_right_as_the_arena_grows(speech):
    plan, expect = intarsia.load_plan(speech[0].plan), reference(speech[1])
    for seed, sizes in enumerate([(9, 4), (2, 1), (9, 30), (24, 2), (24, 150), (3, 3), (3, 3)]):
        feeds = utterance(*sizes, seed)
        assert_close(plan.run(feeds), expect(feeds))
    assert not plan.fallback_runs


def test_threads_and_the_callers_arrays_get_their_own_lengths(speech):
    plan, expect = intarsia.load_plan(speech[0].plan), reference(speech[1])

    def serve(seed):
        feeds = utterance(5 + seed, 1 + 3 * seed, seed)
        expected = expect(feeds)
        into = {"sound": np.empty_like(expected["sound"])}
        plan.run(feeds, into)
        assert_close(into, expected)

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(serve, range(12)))


def test_a_length_past_the_kernels_range_runs_in_the_fallback(speech):
    plan, feeds = intarsia.load_plan(speech[0].plan), utterance(2, 1) | {"durations": np.full((1, 1, 2), 3e3, "f")}
    with pytest.warns(intarsia.FallbackWarning, match="computes a length of 6000"):
        assert_close(plan.run(feeds), reference(speech[1])(feeds))


def test_the_onnx_export_computes_its_own_length_and_c_is_refused(speech, tmp_path):
    manifest = read_plan(speech[0].plan)
    export_onnx(manifest, tmp_path / "export.onnx")
    exported = onnx.load(tmp_path / "export.onnx")
    feeds = utterance(exported.graph.input[0].type.tensor_type.shape.dim[2].dim_value, 11)
    assert_close(reference(exported)(feeds), reference(speech[1])(feeds))
    with pytest.raises(BadInputError, match="computes from values"):
        export_c(manifest, tmp_path / "c", "speech")


def test_a_count_of_kept_rows_may_be_anything_from_none_to_all(tmp_path):
    model = model_of(KEPT_ROWS, w=weights(32, 8), zero=np.float32(0))
    saved = tuned_on(rows(17), model, tmp_path)
    generated = [node for part in saved.result.partitions if part.backend == "c" for node in part.nodes]
    assert any(node.startswith("MatMul") for node in generated)
    plan = intarsia.load_plan(saved.plan)
    for count in (17, 0, 1, 40, 5):
        assert_close(plan.run(rows(count, count)), reference(model)(rows(count, count)))
    assert not plan.fallback_runs

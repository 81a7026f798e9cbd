"""Ranged plans and sessions on a simulated card."""

import cupy
import numpy as np
import pytest

from intarsia.errors import BadInputError
from intarsia.runtime.cuda.cublas.library import MatmulDescriptors
from intarsia.runtime.plan import FallbackWarning
from tests.cuda.models import narrow_product
from tests.cuda.ranged_plans import (
    Conversation,
    RangedPlan,
    images,
    ranged_cnn,
    ranged_decoder,
    ranged_transformer,
    sentences,
)
from tests.cuda.simulated import card
from tests.cuda.support import TARGET
from tests.support.graphs import model_of, weights

pytestmark = [
    pytest.mark.usefixtures("cublas_log", "cudnn_log"),
    pytest.mark.filterwarnings("error::intarsia.runtime.plan.FallbackWarning"),
]


@pytest.fixture(autouse=True)
def small_workspaces(monkeypatch):
    """The emulator copies the whole arena for each launch."""
    monkeypatch.setattr("intarsia.runtime.cuda.sized._LEAST_WORKSPACE", 1 << 16)


def on_device(feeds):
    arrays = {name: cupy.empty(value.shape, value.dtype) for name, value in feeds.items()}
    for name, array in arrays.items():
        card.contents(array)[...] = feeds[name]
    return arrays


def fetched(outputs):
    return {name: card.fetched(array) for name, array in outputs.items()}


@pytest.mark.parametrize("refined", [False, True], ids=["batched products", "wide products"])
def test_a_transformer_at_many_sizes_queued_and_bound(simulated, tmp_path, refined):
    ranged = ranged_transformer("fp16", tmp_path, TARGET.device, refined)
    plan = ranged.plan
    assert ranged.backends == [{"cupy", "cublas", "cudnn"}]
    requests = [sentences(*size) for size in ((1, 1), (4, 24), (3, 7), (1, 1))]
    for feeds in requests:
        ranged.check(plan.run(feeds), feeds)

    captures, waits = simulated.captures, simulated.waits
    queued = [plan.run(on_device(feeds)) for feeds in requests[1:]]
    assert (simulated.captures, simulated.waits) == (captures, waits)
    for outputs, feeds in zip(queued, requests[1:], strict=True):
        ranged.check(fetched(outputs), feeds)

    bound = plan.bind(on_device(requests[2]))
    bound.run()
    ranged.check(fetched(bound.outputs), requests[2])

    spoilt = plan.run(on_device({**requests[1], "tokens": np.full((4, 24), 100)}))
    assert np.isnan(fetched(spoilt)["logits"]).all()
    with pytest.raises(BadInputError, match="'tokens'"):
        plan.synchronize()


def test_a_convolutional_network_at_many_sizes(tmp_path):
    ranged = ranged_cnn(tmp_path, TARGET.device)
    assert ranged.backends == [{"cupy", "cublas", "cudnn"}]
    for size in ((1, 4), (2, 9), (4, 20)):
        ranged.check(ranged.plan.run(images(*size)), images(*size))
    feeds = images(4, 20)
    feeds["image"][-1, -1, -1, -1] = np.nan
    with pytest.warns(FallbackWarning, match="fused ReLU"):
        ranged.plan.run(feeds)


@pytest.fixture
def product(tmp_path):
    model = model_of("g (float[n,16] x) => (float[n,16] y) { y = MatMul(x, w) }", w=weights(16, 16))
    return RangedPlan(model, "fp32", tmp_path, TARGET.device, {"n": "1..64"})


def rows(count):
    return {"x": weights(count, 16, seed=count)}


def test_the_graph_that_was_used_longest_ago_is_dropped(simulated, monkeypatch, product):
    monkeypatch.setattr("intarsia.runtime.cuda.sized.MOST_GRAPHS", 2)
    captured = []
    for count in (64, 2, 64, 3, 64, 2):
        before = simulated.captures
        product.check(product.plan.run(rows(count)), rows(count))
        captured.append(simulated.captures - before)
    assert captured == [1, 1, 0, 1, 0, 1]


def test_a_size_that_the_library_refuses_runs_in_the_fallback(monkeypatch, product):
    monkeypatch.setattr(MatmulDescriptors, "algorithms", lambda *_: [])
    with pytest.warns(FallbackWarning, match="at these sizes, cuBLASLt has no algorithm"):
        product.check(product.plan.run(rows(63)), rows(63))


def test_a_decoding_step_replays_one_graph_while_its_cache_grows(simulated, monkeypatch, tmp_path):
    ranged = ranged_decoder(tmp_path, TARGET.device)
    assert ranged.backends == [{"cupy", "cublas"}] * 2
    first, second = Conversation(ranged), Conversation(ranged, seed=1)
    first.say(5)
    first.say(1)
    second.say(1)
    captures, address = simulated.captures, first.session._state["past.0.k"].data.ptr
    copied, copy = [], cupy.cuda.runtime.memcpyAsync
    monkeypatch.setattr("cupy.cuda.runtime.memcpyAsync", lambda *given: copied.append(given[2]) or copy(*given))
    first.say(1)
    with pytest.raises(BadInputError, match="index outside"):
        first.session.run({"input_ids": np.full((1, 1), 50), "attention_mask": np.ones((1, 8), np.int64)})
    second.say(1)
    assert (simulated.captures, max(copied)) == (captures, 50 * 4)  # nothing larger than the logits moves

    with pytest.warns(FallbackWarning):
        first.say(30)  # more tokens than any band takes
    first.say(1)
    first.say(1)
    assert (simulated.captures, first.session._state["past.0.k"].data.ptr) == (captures, address)
    first.say(2)


def test_a_state_of_fixed_size_stays_on_the_device(tmp_path):
    text = "g (float[1,8] x, float[1,8] h) => (float[1,8] y, float[1,8] next) { next = Add(x, h) y = Neg(next) }"
    session = RangedPlan(model_of(text), "fp32", tmp_path, TARGET.device, {}, state=["h=next"]).plan.session()
    ones = {"x": np.ones((1, 8), np.float32)}
    np.testing.assert_array_equal(session.run(ones)["y"], -ones["x"])
    assert isinstance(session._state["h"], cupy.ndarray)
    np.testing.assert_array_equal(card.fetched(session.run(on_device(ones))["y"]), -2 * ones["x"])


@pytest.mark.parametrize("backend", ["cublas", "cupy"])
@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_four_bit_weights_at_many_sizes(tmp_path, backend, precision):
    model, pins = narrow_product(4, 32, 96, True, True, rows="1,n"), {"op:com.microsoft.MatMulNBits": backend}
    ranged = RangedPlan(model, precision, tmp_path, TARGET.device, {"n": "1..40"}, pins=pins)
    assert backend in ranged.backends[0] and "onnxruntime" not in ranged.backends[0]
    for rows in (1, 40, 7):
        feeds = {"x": weights(1, rows, 96)}
        ranged.check(ranged.plan.run(feeds), feeds)

from dataclasses import replace

import pytest

from intarsia.errors import BadInputError
from intarsia_store.queue.routing import choose_offer
from tests.store.samples import CPU_OFFER, GPU, GPU_OFFER, offer_of


@pytest.mark.parametrize(
    ("kind", "backends", "chosen"),
    [(None, [], GPU_OFFER), ("cpu", [], CPU_OFFER), (None, ["c"], CPU_OFFER), (None, ["onnxruntime"], GPU_OFFER)],
)
def test_a_gpu_is_preferred_where_it_suits(kind, backends, chosen):
    assert choose_offer([CPU_OFFER, GPU_OFFER], kind, backends) is chosen


@pytest.mark.parametrize(
    ("offer", "kind", "backends", "message"),
    [
        (CPU_OFFER, "cuda", [], r"no CUDA GPU is available \(no driver\); pass --device cpu"),
        (GPU_OFFER, "cpu", [], "intarsia worker --device cpu"),
        (CPU_OFFER, None, ["c", "tvm"], "no backend named 'tvm'; on cpu, choose --backend from: c, onnxruntime"),
        (CPU_OFFER, None, ["cupy"], "'cupy' is unavailable .runs only on cuda devices"),
    ],
)
def test_a_refusal_gives_the_cause_and_the_remedy(offer, kind, backends, message):
    with pytest.raises(BadInputError, match=message):
        choose_offer([offer], kind, backends)


CARDS = [offer_of(replace(GPU, model=name)) for name in ("NVIDIA A10", "NVIDIA A100", "NVIDIA H100")]


@pytest.mark.parametrize(("model", "chosen"), [("h100", CARDS[2]), ("nvidia a10", CARDS[0]), ("test cpu", CPU_OFFER)])
def test_a_model_name_picks_among_mixed_cards(model, chosen):
    assert choose_offer([CPU_OFFER, *CARDS, *CARDS], None, [], model) is chosen


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (None, "several devices fit; choose --device-model from: 'NVIDIA A10', 'NVIDIA A100', 'NVIDIA H100'$"),
        ("A10", "several devices fit; choose --device-model from: 'NVIDIA A10', 'NVIDIA A100'$"),
        ("B200", "no device's name has 'B200'; choose --device-model from: 'NVIDIA A10', .*'Test CPU'$"),
    ],
)
def test_an_ambiguous_or_unknown_model_lists_the_choices(model, message):
    with pytest.raises(BadInputError, match=message):
        choose_offer([CPU_OFFER, *CARDS], None, [], model)

import pytest

from intarsia.errors import BadInputError
from intarsia_store.routing import choose_offer
from tests.store.samples import CPU_OFFER, GPU_OFFER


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

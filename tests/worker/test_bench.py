"""The choice of a card. No GPU is needed, since only the discovery is replaced."""

import os
from dataclasses import replace

import pytest

from intarsia.errors import BadInputError
from intarsia_worker import bench
from tests.store.samples import CPU_OFFER, GPU, GPU_OFFER


@pytest.fixture(autouse=True)
def _two_cards(monkeypatch):
    second = GPU_OFFER.model_copy(update={"device": replace(GPU, index=1, model="Second GPU")})
    monkeypatch.setattr(bench, "_discover", lambda child: [CPU_OFFER, GPU_OFFER, second])
    monkeypatch.setattr(bench, "_bus_id", lambda child, index: f"0000:0{index}:00.0")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5,7")


@pytest.mark.parametrize(
    ("device", "backends", "asked", "model", "visible"),
    [
        ("cuda:1", [], None, "Second GPU", "7"),
        (None, [], "test g", "Test GPU", "5"),
        (None, ["c"], None, "Test CPU", ""),
    ],
)
def test_the_child_sees_only_its_own_card_as_device_zero(tmp_path, device, backends, asked, model, visible):
    with bench.open_bench(device, backends, tmp_path, asked) as opened:
        assert (opened.offer.device.model, opened.offer.device.index) == (model, 0)
        for name in ("CUDA_VISIBLE_DEVICES", "INTARSIA_PEER_GPUS"):
            assert opened.child.call(os.getenv, name, timeout=600) == visible


@pytest.mark.parametrize(
    ("device", "message"),
    [("cuda:2", "the last GPU here is cuda:1"), ("gpu", "give cpu, cuda"), ("cuda", "from: 'Second GPU', 'Test GPU'")],
)
def test_a_device_that_is_not_there_or_not_one_is_refused(tmp_path, device, message):
    with pytest.raises(BadInputError, match=message), bench.open_bench(device, [], tmp_path):
        pass

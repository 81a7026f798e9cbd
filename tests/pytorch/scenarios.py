"""Run by test_compile.py in a process that has PyTorch: `scenarios.py URL NAME...`. Prints each one's failure."""

import json
import mmap
import multiprocessing
import sys
import traceback
import warnings
from contextlib import contextmanager

import numpy as np
import pytest
import torch
from torch import nn

import intarsia
from intarsia.paths import home
from intarsia.pytorch.weights import WeightWatch, _DeviceValues

OPTIONS = {"server": sys.argv[1], "budget": 0, "backends": ["onnxruntime"]}


def job_count():
    with intarsia.Client(sys.argv[1]) as client:
        return sum(job.graph_name == "torch.compile.onnx" for job in client.jobs())


@contextmanager
def expecting(jobs=0, warning=None):
    before = job_count()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        yield
    messages = [str(each.message) for each in caught if each.category is intarsia.FallbackWarning]
    assert len(messages) == bool(warning) and all(warning in message for message in messages), messages
    assert job_count() - before == jobs


def compiled(function, dynamic=None, **options):
    return torch.compile(function, backend="intarsia", dynamic=dynamic, options=OPTIONS | options)


def same(fast, model, *inputs):
    results = fast(*inputs)
    torch.testing.assert_close(results, model(*inputs), atol=1e-5, rtol=1e-4, check_stride=True)
    return results


class Tagger(nn.Module):
    def __init__(self, seed=0, rows=300):
        super().__init__()
        torch.manual_seed(seed)
        self.table, self.dense, self.drop = nn.Embedding(rows, 8), nn.Linear(8, 8), nn.Dropout()
        self.register_buffer("shift", torch.randn(8))
        self.eval()

    def forward(self, ids):
        return self.drop(self.dense(self.table(ids)) + self.shift)


IDS = torch.tensor([[1, 5, 7]])


def changed_weights():
    model, other = Tagger(), Tagger(1)
    fast = compiled(model)
    with expecting(jobs=1):
        same(fast, model, IDS)
        same(fast, model, IDS + 1)
        model.load_state_dict(Tagger().state_dict())  # equal values
        same(fast, model, IDS)
        with pytest.raises(IndexError):
            fast(IDS + 300)
    with expecting(jobs=1):  # the same graph, for another module
        same(compiled(other), other, IDS)
        same(fast, model, IDS)
    with expecting():  # which PyTorch does not count as a change
        for mine, theirs in zip(model.state_dict(keep_vars=True).values(), other.state_dict().values(), strict=True):
            mine.data.copy_(theirs)
        same(fast, model, IDS)
    with expecting(jobs=1):
        model.table.weight[5, 3] += 0.01
        same(fast, model, IDS)
        same(fast, model, IDS)
    with expecting(warning="change after every call"):  # both have plans already
        for seed in (0, 1) * 3:
            model.load_state_dict(Tagger(seed).state_dict(), assign=seed)
            same(fast, model, IDS)


def uncounted_writes():
    model = Tagger(rows=30_000)
    fast, ids = compiled(model), torch.tensor([[0, 12_345, 29_999]])
    with expecting(jobs=2):
        for value in 1, 2:
            model.table.weight.data[12_345, 3] = value
            same(fast, model, ids)
            same(fast, model, ids)


def frozen_weights():
    model = Tagger()
    fast = compiled(model, frozen=True)
    before = same(fast, model, IDS)
    with expecting():
        model.shift += 1
        assert torch.equal(fast(IDS), before)
    memory = np.zeros(8, np.float32)
    watch = WeightWatch([torch.from_numpy(memory)], frozen=True)
    assert not watch.unchanged([torch.from_numpy(memory)])  # another weight, where the lost one was


def every_element_is_watched():
    def weights():
        yield from (torch.rand(count) for count in (1, 700, 100_001))
        yield torch.rand(64, 32, 3, 3).to(memory_format=torch.channels_last)
        yield torch.rand(300, 400).bfloat16()[7:, ::3].t()
        yield torch.rand(20_000).share_memory_()
        yield torch.tensor(0.5)

    for weight in weights():
        for place in 0, weight.numel() // 2, weight.numel() - 1:
            given, index = [torch.rand(9000), torch.empty(0, 3), weight], np.unravel_index(place, weight.shape)
            watch, overlapping = WeightWatch(given, frozen=False), WeightWatch([weight], frozen=False)
            on_a_device = _DeviceValues(given)
            weight.data.mul_(1)
            assert watch.unchanged(given) and overlapping.unchanged([weight]) and on_a_device.unchanged()
            weight.data[index] += 1
            assert not any([watch.unchanged(given), overlapping.unchanged([weight]), on_a_device.unchanged()])
            assert not watch.unchanged(given)


def another_process_writes():
    for weight in torch.zeros(100_000).share_memory_(), torch.frombuffer(mmap.mmap(-1, 400_000), dtype=torch.float32):
        watch = WeightWatch([weight], frozen=False)
        child = multiprocessing.get_context("fork").Process(target=weight.numpy().put, args=(50_000, 1))
        child.start()
        child.join()
        assert not watch.unchanged([weight])


def ranges_and_views():
    def function(past, new, mask, scale):
        joined = torch.cat([past, new], 1) * mask
        first = joined[:, 0]
        joined.add_(scale)
        return joined, first, new.t(), joined.t() + 1, past.shape[1] * 2

    def inputs(past, new):
        return torch.randn(3, past), torch.randn(3, new), torch.randn(3, past + new), 0.5

    fast = compiled(function, dynamic=True)
    with expecting(jobs=1):
        for sizes in (5, 4), (2, 16), (16, 7):
            given = inputs(*sizes)
            joined, first, turned, *_ = same(fast, function, *given)
            assert (first.data_ptr(), turned.data_ptr()) == (joined.data_ptr(), given[1].data_ptr())
    with expecting(jobs=1):
        same(fast, function, *inputs(17, 4))
        same(fast, function, *inputs(64, 2))
    with expecting(jobs=1):
        same(fast, function, *inputs(5, 4)[:3], 0.501)


def gradients():
    model = Tagger()
    fast = compiled(model)
    with expecting(warning="needs gradients"), torch.enable_grad():
        for _ in range(2):
            fast(IDS).sum().backward()
    assert model.dense.bias.grad.tolist() == [6] * 8


def no_export():
    @torch.library.custom_op("scenarios::double", mutates_args=())
    def double(x: torch.Tensor) -> torch.Tensor:
        return x * 2

    double.register_fake(torch.empty_like)
    fast = compiled(lambda x: double(x) + 1)
    with expecting(warning="scenarios.double"):
        assert [fast(torch.tensor([n])).item() for n in (1.0, 2.0)] == [3, 5]


def side_effects():
    fast, count = compiled(lambda x: x.add_(1) * 2), torch.zeros(2)
    with expecting(warning="in place"):
        assert [fast(count)[0].item() for _ in range(2)] == [2, 4]
    model = Tagger().train()
    with expecting(warning="random numbers"):
        assert not torch.equal(compiled(model)(IDS), compiled(model)(IDS))


def bad_options():
    for options, message in [
        ({"budgte": 1}, "no option 'budgte'"),
        ({"dims": {}}, "follows from the tensors"),
        ({"frozen": "no"}, "True or False"),
    ]:
        with pytest.raises(Exception, match=message):
            compiled(Tagger(), **options)(IDS)


def second_process():
    model = Tagger()
    with expecting():
        same(compiled(model), model, IDS)
    assert "onnxscript" not in sys.modules


def damaged_plan():
    for file in (home() / "torch").iterdir():
        file.write_bytes(file.read_bytes()[:100])
    model = Tagger()
    with expecting(jobs=1), torch.inference_mode():
        same(compiled(model), model, IDS)


failures = {}
for name in sys.argv[2:]:
    torch.compiler.reset()
    try:
        with torch.no_grad():
            failures[name] = globals()[name]()
    except (Exception, pytest.fail.Exception):
        failures[name] = traceback.format_exc()
print(json.dumps(failures))

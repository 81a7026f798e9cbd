"""Ranged plans and sessions on a real GPU."""

import cupy
import pytest

from intarsia.devices.cuda import cuda_devices
from tests.cuda.ranged_plans import Conversation, images, ranged_cnn, ranged_decoder, ranged_transformer, sentences

pytestmark = [pytest.mark.gpu, pytest.mark.filterwarnings("error::intarsia.runtime.plan.FallbackWarning")]


@pytest.mark.parametrize(("precision", "refined"), [("fp32", False), ("fp16", False), ("fp16", True)])
def test_generated_kernels_and_library_calls_at_many_sizes(tmp_path, precision, refined):
    ranged = ranged_transformer(precision, tmp_path, cuda_devices()[0], refined)
    requests = [sentences(*size) for size in ((1, 1), (4, 24), (3, 7), (2, 16))] * 3
    queued = [ranged.plan.run({name: cupy.asarray(value) for name, value in feeds.items()}) for feeds in requests]
    for outputs, feeds in zip(queued, requests, strict=True):
        ranged.check({name: cupy.asnumpy(value) for name, value in outputs.items()}, feeds)


def test_convolutions_at_many_sizes(tmp_path):
    ranged = ranged_cnn(tmp_path, cuda_devices()[0])
    for size in ((1, 4), (2, 9), (4, 20)) * 2:
        ranged.check(ranged.plan.run(images(*size)), images(*size))


def test_generated_kernels_append_to_a_sessions_cache(tmp_path):
    conversation = Conversation(ranged_decoder(tmp_path, cuda_devices()[0]))
    for length in (5, *[1] * 20, 8, 1):
        conversation.say(length)

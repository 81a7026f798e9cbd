"""Under every Winograd schedule, an output depends only on its own window."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from intarsia.backends.registry import get_backend
from intarsia.devices.cpu import INSTRUCTION_SETS, supports
from intarsia.layout.order import channels_last
from tests.support.graphs import graph_of, weights
from tests.support.kernels import cpu_target, run_region

RUNNABLE = [isa for isa in INSTRUCTION_SETS if supports(isa)]
OUTLIERS = [np.nan, np.inf, -np.inf, -9999, -9.999e6, 1e30, np.finfo(np.float32).min]


def hard_images(random, channels, height, width):
    def normal():
        return random.standard_normal((channels, height, width))

    def some_pixels(share):
        return random.random((height, width)) < share

    images = [normal(), np.maximum(normal() - 1.5, 0), normal() * 1e37, 0 * normal()]
    images += [normal() * some_pixels(share) * scale for share in (0.03, 0.2) for scale in (1, 1e-30)]
    images.append(normal() * 10.0 ** np.linspace(-15, 15, width))
    for outlier in OUTLIERS:
        one_channel = np.arange(channels)[:, None, None] == random.integers(channels, size=(height, width))
        images += [np.where(some_pixels(0.03) & where, outlier, normal()) for where in (one_channel, outlier > -1e38)]
    for row in range(height - 5, height):
        images.append(normal() * (np.arange(height) < row)[:, None])
    return np.stack(images).astype(np.float32)


def convolve(images, filters, pads):
    padded = np.pad(images.astype(np.float64), [(0, 0), (0, 0), pads[::2], pads[1::2]])
    with np.errstate(invalid="ignore"):
        return np.einsum("ncyxij,kcij->nkyx", sliding_window_view(padded, (3, 3), (2, 3)), filters.astype(np.float64))


@pytest.mark.parametrize("seed", range(3))
def test_errors_stay_in_their_own_windows(seed):
    random = np.random.default_rng(seed)
    (depth, outputs), (height, width) = random.integers(16, 45, 2), random.integers(11, 18, 2)
    images, pads = hard_images(random, depth, height, width), random.integers(0, 3, 4).tolist()
    filters = weights(outputs, depth, 3, 3) / np.float32(depth)
    stored, prepare = (
        (filters.transpose(1, 0, 2, 3).copy(), "Transpose <perm=[1,0,2,3]>") if seed == 1 else (filters, "Identity")
    )
    text = f"g (float{list(images.shape)} x) => (float[] y) {{ f = {prepare} (w)  y = Conv <pads={pads}> (x, f) }}"
    graph, layouts = graph_of(text, w=stored), dict.fromkeys("xy"[seed % 2 :], channels_last(4))
    expected, scale = convolve(images, filters, pads), convolve(np.abs(images), np.abs(filters), pads)
    peaks = np.abs(np.pad(images, [(0, 0), (0, 0), pads[::2], pads[1::2]])).max(axis=1, keepdims=True)
    peaks = sliding_window_view(peaks, (3, 3), (2, 3)).max(axis=(-2, -1)).astype(np.float64)
    allowed, finite = 2e-6 * scale + 2e-4 * peaks * np.abs(filters).max(), np.isfinite(expected)
    assert (allowed == 0).any() and not finite.all()

    target = cpu_target(isa=RUNNABLE[seed % len(RUNNABLE)])
    offered = get_backend("c").schedules(graph, layouts, target).schedules
    schedules = [
        {**item, "winograd": size} for item in offered if "winograd" in item and "strip" not in item for size in (2, 4)
    ]
    schedules += [item for item in offered if "strip" in item]
    assert any("strip" in schedule for schedule in schedules)
    for schedule in schedules:
        found = run_region(graph, {"x": images}, layouts, schedule, target)["y"]
        np.testing.assert_array_equal(found[~finite], expected[~finite], str(schedule))
        assert (np.abs(found[finite] - expected[finite]) <= allowed[finite]).all(), schedule

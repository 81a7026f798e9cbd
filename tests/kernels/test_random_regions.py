"""Random graphs as one fused region, in random layouts and schedules, against the reference."""

import numpy as np
import pytest

from intarsia.backends.registry import get_backend
from intarsia.devices.cpu import INSTRUCTION_SETS, supports
from tests.support.graphs import imported, random_feeds
from tests.support.kernels import assert_matches_reference, cpu_target, whole_region
from tests.support.random_graphs import random_model

RUNNABLE = [isa for isa in INSTRUCTION_SETS if supports(isa)]


@pytest.mark.parametrize("seed", [*range(48), 246])  # 246 pads a product's result back to its own size
def test_random_region(seed):
    random = np.random.default_rng(seed)
    graph = imported(random_model(seed))
    region = whole_region(graph)
    layouts = {
        name: tuple(random.permutation(len(region.types[name].dims)).tolist())
        for name in region.inputs + region.outputs
        if random.random() < 0.4
    }
    target = cpu_target(threads=int(random.integers(1, 4)), isa=RUNNABLE[seed % len(RUNNABLE)])
    schedules = get_backend("c").schedules(region, layouts, target).schedules
    schedule = schedules[random.integers(len(schedules))]
    assert_matches_reference(region, random_feeds(graph, seed), 2e-5, layouts=layouts, schedule=schedule, target=target)

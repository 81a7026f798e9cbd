"""Concat written in place gives what Concat gives."""

import random

import numpy as np
import pytest

from intarsia.tuning.building import PlanBuilder
from intarsia.tuning.plan_bench import PlanBench
from intarsia.tuning.planner import Planner
from tests.support.graphs import model_of, saved, weights
from tests.support.jobs import workload_of


def dense_model(seed):
    """Concats of convolutions, of the input, of a constant, of one tensor twice and of earlier Concats."""
    generator, channels, lines = random.Random(seed), {"x": 5}, []
    constants = {"k": weights(1, 3, 6, 6)}
    for step in range(4):
        source, width = generator.choice(list(channels)), generator.choice([3, 16, 21])
        side = generator.choice([1, 3])
        constants[f"w{step}"] = weights(width, channels[source], side, side, seed=step)
        lines.append(f'c{step} = Conv <auto_pad="SAME_UPPER"> ({source}, w{step})  r{step} = Relu(c{step})')
        operands = [list(channels)[-1], f"r{step}", *generator.sample(["k", f"r{step}", *channels], step % 2)]
        generator.shuffle(operands)
        lines.append(f"j{step} = Concat <axis=1> ({', '.join(operands)})")
        channels[f"r{step}"] = width
        channels[f"j{step}"] = sum(channels.get(name, 3) for name in operands)
    outputs = ", ".join(
        f"float[1,{channels[name]},6,6] {name}" for name in {"j3": 0, generator.choice(["j1", "j3"]): 0}
    )
    return model_of(f"g (float[1,5,6,6] x) => ({outputs}) {{ {' '.join(lines)} }}", **constants)


@pytest.mark.parametrize("seed", range(4))
def test_random_dense_blocks(tmp_path, seed):
    pins = {"Conv#3": "onnxruntime"} if seed == 0 else {}
    workload = workload_of(saved(dense_model(seed), tmp_path), tmp_path, backends=["c"], pins=pins)
    planner, builder = workload.open(Planner), workload.open(PlanBuilder)
    singles = [item for item in planner.catalog([]) if len(item.nodes) == 1]
    copied = planner.cheapest({item: (1e4 * (any(item.layouts) != bool(seed % 2)), []) for item in singles}, {})
    placed = builder.with_concats_in_place(copied)

    def copied_bytes(plan):
        concats = (each.region for each in builder.regions(plan) if "Concat" in each.partition.implementation.rule_name)
        return sum(np.sum([region.types[name].nbytes for name in region.nodes[-1].reads]) for region in concats)

    assert copied_bytes(placed) < copied_bytes(copied)
    result = workload.open(PlanBench).check(placed, profile=True)
    assert result.passed, result.detail
    assert result.in_plan_us.keys() == {step.key for step in placed.steps}

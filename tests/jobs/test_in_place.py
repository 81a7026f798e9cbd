"""Concat written in place gives what Concat gives."""

import random

import numpy as np
import pytest

from intarsia.jobs import JobOptions
from intarsia.tuning import building, calls, finals
from intarsia.tuning.planner import planner_of
from intarsia.tuning.records import Job
from intarsia.tuning.subject import subject_of
from tests.support.graphs import model_of, saved, weights
from tests.support.jobs import LocalContext, Memory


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
    options = JobOptions(backends=["c"], pins={"Conv#3": "onnxruntime"} if seed == 0 else {})
    context = LocalContext(saved(dense_model(seed), tmp_path), tmp_path, options, Memory())
    job = Job(context.job_id, options, context.device, context.files)
    subject = subject_of(job)
    singles = [entry for entry in planner_of(subject).catalog if len(entry.proposal.nodes) == 1]
    favoured = {bool(seed % 2)}
    copied = planner_of(subject)._cheapest(singles, lambda entry: 1e4 * (bool(entry.layouts) not in favoured), {})
    placed = calls.in_place(job, copied)

    def copied_bytes(finalist):
        parts = (part for part in building.parts_of(subject, finalist) if "Concat" in part.pick.proposal.rule_name)
        return sum(np.sum([part.region.types[name].nbytes for name in part.region.nodes[-1].reads]) for part in parts)

    assert copied_bytes(placed) < copied_bytes(copied)
    result = finals.check(subject, placed, profile=True)
    assert result.passed, result.detail
    assert result.in_context_us.keys() == {pick.proposal.key for pick in placed.picks}

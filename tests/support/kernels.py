"""Runs one region through one backend, with no job around it."""

from dataclasses import replace

import numpy as np

from intarsia.backends.engines import open_tuning_engine
from intarsia.backends.registry import get_backend
from intarsia.devices.cpu import cpu_device
from intarsia.devices.device import Target
from intarsia.graph.session import evaluate
from intarsia.measure.compare import worst_difference
from intarsia.runtime.executor import Executor, load_steps
from intarsia.tuning.assembly import single_step


def cpu_target(threads=2, isa=None, extensions=None):
    device = cpu_device()
    if extensions is not None:
        device = replace(device, details={**device.details, "extensions": extensions})
    return Target(device=replace(device, isa=isa or device.isa), threads=threads)


def whole_region(graph):
    return graph.extract(range(len(graph.nodes)))


def run_region(region, feeds, layouts=None, schedule=None, target=None, backend="c"):
    layouts, target = layouts or {}, target or cpu_target()
    program = single_step(
        region, backend, get_backend(backend).compile(region, layouts, schedule or {}, target), layouts
    )
    engine = open_tuning_engine(target)
    executor = Executor(program, load_steps(program, region.constants, target, engine), region.constants, engine)
    results = executor.run(
        [
            np.asarray(feeds[name]).transpose(layouts.get(name)) if name in layouts else feeds[name]
            for name in region.inputs
        ]
    )
    return {
        name: value.transpose(np.argsort(layouts[name])) if name in layouts else value
        for name, value in zip(region.outputs, results, strict=True)
    }


def assert_matches_reference(region, feeds, tolerance=1e-5, **options):
    found = worst_difference(run_region(region, feeds, **options), evaluate(region, feeds))
    assert found.error <= tolerance, (found.detail, options)

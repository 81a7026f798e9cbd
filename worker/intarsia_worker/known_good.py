"""A kernel that any sound worker gets right, to tell a bad candidate from a bad worker. It runs in the child."""

from __future__ import annotations

import random

import numpy as np

from intarsia.backends.engines import open_tuning_engine
from intarsia.backends.registry import FALLBACK, GENERATORS, backend_statuses, get_backend
from intarsia.devices.device import Device, Target
from intarsia.errors import IntarsiaError
from intarsia.graph.ir import Graph, Node, ValueType
from intarsia.runtime.executor import Executor, load_steps
from intarsia.tuning.assembly import single_step

_OPSET = 14


def run_known_good_kernel(device: Device) -> None:
    usable = {status.name for status in backend_statuses(device) if status.unavailable is None}
    backend = get_backend(GENERATORS[device.kind] if GENERATORS[device.kind] in usable else FALLBACK)
    # A new size each time, or the cache would hide a compiler that has stopped working.
    x = np.arange(random.randrange(1 << 10, 1 << 16), dtype=np.float32)
    node = Node("double", "Add", ("x", "x"), ("y",), version=_OPSET)
    region = Graph((node,), ("x",), ("y",), dict.fromkeys("xy", ValueType.of(x)), {}, {"": _OPSET})

    target = Target(device=device)
    kernel = backend.compile(region, {}, backend.schedules(region, {}, target).schedules[0], target)
    route, engine = single_step(region, backend.name, kernel, {}), open_tuning_engine(target)
    (y,) = Executor(route, load_steps(route, {}, target, engine), {}, engine).run([x])
    if not np.array_equal(y, x + x):
        raise IntarsiaError(f"{backend.name} added two vectors wrongly")

"""Feeding regions, and judging what comes back."""

import itertools
import json
from dataclasses import replace

import numpy as np

from intarsia.devices.cuda import REFERENCE_GPU
from intarsia.devices.device import Target
from intarsia.graph.ir import BFLOAT16, ValueType, is_float
from intarsia.graph.session import evaluate
from intarsia.graph.sizes import value_at
from intarsia.layout.order import channels_last, order_of
from intarsia.runtime.engine import aligned

TARGET = Target(device=REFERENCE_GPU)
UNWRITTEN = b"\xff"  # repeated, it is a NaN in every float type

_TOLERANCES = {"float64": 1e-12, "float32": 1e-5, "float16": 2e-3, "bfloat16": 1.6e-2}


def feeds_for(graph, /, **given):
    random = np.random.default_rng(0)

    def values(value_type):
        if is_float(value_type.element):
            return random.standard_normal(value_type.dims)
        return random.integers(0, 2 if value_type.element == np.bool_ else 100, value_type.dims)

    return {
        name: np.asarray(given[name] if name in given else values(graph.types[name])).astype(graph.types[name].element)
        for name in graph.inputs
    }


def retyped(graph, dtype):
    """The same graph, with another type in place of float32."""
    dtype = BFLOAT16 if dtype == "bfloat16" else np.dtype(dtype)
    types = {name: ValueType(dtype, old.shape) if old.dtype == np.float32 else old for name, old in graph.types.items()}
    constants = {name: value.astype(types[name].dtype) for name, value in graph.constants.items()}
    return replace(graph, types=types, constants=constants)


def whole(graph):
    return graph.extract(range(len(graph.nodes)))


def images_last(region, names=None):
    """Layouts in which these tensors, or else all images on the boundary, are channels-last."""
    ranks = {name: len(region.types[name].dims) for name in names or region.inputs + region.outputs}
    return {name: channels_last(rank) for name, rank in ranks.items() if names or rank == 4}


def stored(array, layouts, name):
    return array.transpose(order_of(layouts, name, array.ndim)).copy(order="C")


def restored(data, region, layouts, name, point=None):
    value_type = region.types[name]
    order = order_of(layouts, name, len(value_type.dims))
    array = np.frombuffer(data, value_type.element).reshape(
        [value_at(value_type.extents[axis], point or {}) for axis in order]
    )
    return array.transpose(np.argsort(order).tolist())


def assert_matches(outputs, expected, context="", tolerance=None):
    assert outputs.keys() == expected.keys()
    for name, actual in outputs.items():
        wanted, message = np.asarray(expected[name]), f"{name} {context}"
        assert actual.shape == wanted.shape, message
        if not is_float(actual.dtype):
            assert actual.tobytes() == wanted.astype(actual.dtype).tobytes(), f"{message}\n{actual}\n{wanted}"
            continue
        wanted = wanted.astype(np.float64)
        scale = np.abs(wanted[np.abs(wanted) < 1e30]).max(initial=0)
        allowed = (tolerance or _TOLERANCES[actual.dtype.name]) * scale
        np.testing.assert_allclose(actual.astype(np.float64), wanted, rtol=1e-7, atol=allowed, err_msg=message)


def run_on_engine(engine, backend, region, layouts, schedule, feeds, target=TARGET):
    """Compile, load and bind as a plan does. Gives the outputs of a direct run, then those of a replayed graph."""
    kernel = backend.compile(region, layouts, schedule, target)
    kernel = replace(kernel, settings=json.loads(json.dumps(kernel.settings)))
    step = backend.load(kernel, [region.constants[name] for name in kernel.constants], target, engine)
    inputs = [engine.upload(stored(feeds[name], layouts, name)) for name in region.inputs]
    sizes = [region.types[name].nbytes for name in region.outputs]
    *starts, end = itertools.accumulate(map(aligned, sizes), initial=0)
    outputs = engine.allocate(end)  # adjacent, as some kernels need
    workspace, status = engine.allocate(kernel.workspace_bytes), engine.allocate(4)
    pointers = [memory.pointer for memory in inputs], [outputs.pointer + start for start in starts]
    segment = engine.segment([step.bind(*pointers, workspace.pointer, status.pointer)])
    views = {
        name: outputs.view(start, ValueType(np.dtype(np.uint8), (size,)))
        for name, start, size in zip(region.outputs, starts, sizes, strict=True)
    }
    runs = []
    for _ in range(2):
        for view in views.values():
            engine.write(view, np.full(view.shape, UNWRITTEN[0], np.uint8))
        segment.run()
        runs.append({name: restored(engine.read(view), region, layouts, name) for name, view in views.items()})
    if fault := int(engine.read(status.view(0, ValueType(np.dtype(np.int32), ())))):
        raise IndexError(kernel.faults[fault - 1])
    return runs


def check_backend(engine, backend, region, layouts, target=TARGET, tolerance=None, feeds=None, schedules=None):
    """The first `schedules` schedules, or all, match the reference both directly and captured."""
    feeds = feeds or feeds_for(region)
    expected = evaluate(region, feeds)
    assert layouts in backend.layouts(region, [{}, layouts], target)
    space = backend.schedules(region, layouts, target).schedules
    assert space
    for schedule in space[:schedules]:
        for outputs in run_on_engine(engine, backend, region, layouts, schedule, feeds, target):
            assert_matches(outputs, expected, f"{layouts} {schedule}", tolerance)

"""Gives every axis of every input a size, from a job's dimensions and its samples."""

from __future__ import annotations

import shlex
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np

from intarsia.errors import BadInputError
from intarsia.frontend.dimensions import Dimension, Range, evaluate_formula, parse_dimension
from intarsia.graph.dims import check_input, check_names
from intarsia.graph.ir import Array, Graph, ValueType
from intarsia.graph.sizes import Assignment, Extent, Size, Symbol, lowest, symbols_of, value_at

Sample = Mapping[str, Array]


def input_axes(graph: Graph, sample: Sample) -> dict[str, list[int | str]]:
    """An axis that has neither a size nor a name is called `<input>:<axis>`."""
    axes = {}
    for name in graph.inputs:
        declared = graph.types[name]
        if declared.dtype is None:
            raise BadInputError(f"input {name!r} is not a tensor; export the model with tensors as its inputs")
        if declared.shape is None and name not in sample:
            raise BadInputError(f"input {name!r} has no declared shape; pass a sample with --inputs")
        shape = sample[name].shape if declared.shape is None else declared.shape
        axes[name] = [size if isinstance(size, int | str) else f"{name}:{axis}" for axis, size in enumerate(shape)]
    return axes


def sizes_in(graph: Graph, sample: Sample) -> dict[str, int]:
    """The sizes that a sample gives to the dimensions of the model as written."""
    check_names(sample, graph.inputs)
    sizes: dict[str, int] = {}
    for name, axes in input_axes(replace(graph, inputs=tuple(sample)), sample).items():
        check_input(name, graph.types[name], sample[name])
        for dimension, size in zip(axes, sample[name].shape, strict=True):
            if isinstance(dimension, str) and sizes.setdefault(dimension, size) != size:
                raise BadInputError(
                    f"the sample of input {name!r} makes {dimension!r} {size}, but it is {sizes[dimension]} "
                    "elsewhere; make --dim and --inputs agree"
                )
    return sizes


def resized(graph: Graph, sample: Sample, sizes: Mapping[str, int]) -> dict[str, Array]:
    """The sample, cut or repeated along the dimensions in `sizes`. An array with nothing to repeat is left out."""
    fitted = {}
    for name, axes in input_axes(replace(graph, inputs=tuple(sample)), sample).items():
        array = sample[name]
        shape = [sizes.get(str(dimension), size) for dimension, size in zip(axes, array.shape, strict=True)]
        if array.size or 0 in shape:
            for axis, size in enumerate(shape):
                if size != array.shape[axis]:  # NumPy's own wrapping takes quadratic time
                    array = array.take(np.arange(size) % max(array.shape[axis], 1), axis)
            fitted[name] = array
    return fitted


def bind_dims(
    graph: Graph, dims: Mapping[str, Dimension], samples: Sequence[Sample] = (), varying: Collection[str] = ()
) -> tuple[Graph, dict[str, Extent]]:
    """The graph with the shapes of its inputs known, and the size of each dimension.

    A dimension that `dims` leaves out spans the samples. They must agree with the others, except those in `varying`.
    """
    axes = input_axes(graph, {name: array for sample in samples for name, array in sample.items()})
    owners = {each: name for name in reversed(axes) for each in axes[name] if isinstance(each, str)}
    for dimension in dims:
        if dimension not in owners:
            known = f"it has {', '.join(map(repr, owners))}" if owners else "all its shapes are fixed, so drop --dim"
            raise BadInputError(f"the model has no dimension {dimension!r}; {known}")
    seen = [sizes_in(graph, sample) for sample in samples]
    given = {name: parse_dimension(name, value) for name, value in dims.items()}
    for name in owners:
        if name not in given and (sizes := [each[name] for each in seen if name in each]):
            given[name] = Range.spanning(min(sizes), max(sizes))
    if unbound := [name for name in owners if name not in given]:
        causes = ", ".join(f"{name!r} of input {owners[name]!r}" for name in unbound)
        flags = " ".join(f"--dim {shlex.quote(f'{name}=SIZE')}" for name in unbound)
        raise BadInputError(
            f"no size is given for dimension {causes}; pass {flags}, where SIZE is one size or a range such as "
            "1..512, or pass samples with --inputs"
        )
    extents = _resolved(given, list(dict.fromkeys(each for shape in axes.values() for each in shape if each in owners)))
    for sizes_seen in seen:
        if misfit := misfit_of({name: size for name, size in sizes_seen.items() if name not in varying}, extents):
            raise BadInputError(f"a sample makes {misfit}; make --dim and --inputs agree")
    bound = {
        name: ValueType(graph.types[name].dtype, tuple(extents[n] if isinstance(n, str) else n for n in shape))
        for name, shape in axes.items()
    }
    return replace(graph, types={**graph.types, **bound}), extents


def _resolved(given: Mapping[str, Dimension], order: Sequence[object]) -> dict[str, Extent]:
    """Symbols are numbered as the inputs first use them, so that their names do not matter."""

    def size_of(name: str, waiting: tuple[str, ...] = ()) -> Extent:
        if name not in given or name in waiting:
            cause = "which depends on it in turn" if name in waiting else "which is not a dimension of the model"
            raise BadInputError(f"the size of {waiting[-1]!r} follows from {name!r}, {cause}; check --dim")
        value = given[name]
        if isinstance(value, Range):
            low, high, typical = (size // value.step for size in (value.low, value.high, value.typical))
            return Symbol(order.index(name), low, high, typical, name, value.step).size * value.step
        size = (
            evaluate_formula(value, lambda other: size_of(other, (*waiting, name))) if isinstance(value, str) else value
        )
        if lowest(size) < 0:
            raise BadInputError(f"{name}={value} can be negative; raise the lower end of the range")
        return size

    return {name: size_of(name) for name in given}


def point_of(sizes: Mapping[str, int], extents: Mapping[str, Extent]) -> Assignment:
    return {each: sizes[each.label] // each.step for each in symbols_of(extents.values()) if each.label in sizes}


def sizes_at(extents: Mapping[str, Extent], point: Assignment) -> dict[str, int]:
    return {name: value_at(extent, point) for name, extent in extents.items()}


def misfit_of(sizes: Mapping[str, int], extents: Mapping[str, Extent]) -> str | None:
    """Says which of the sizes the extents cannot take, if any."""
    point = point_of(sizes, extents)
    for symbol, size in point.items():
        if not symbol.low <= size <= symbol.high or sizes[symbol.label] % symbol.step:
            ends = f"{symbol.low * symbol.step}..{symbol.high * symbol.step}" + f"/{symbol.step}" * (symbol.step > 1)
            return f"{symbol.label!r} {sizes[symbol.label]}, which is outside {ends}"
    for name, size in sizes.items():
        decided = not isinstance(extent := extents[name], Size) or extent.symbols <= point.keys()
        if decided and size != value_at(extent, point):
            return f"{name!r} {size}, but it is {value_at(extent, point)} elsewhere"
    return None

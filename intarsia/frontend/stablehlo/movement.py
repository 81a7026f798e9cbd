"""Lowers the ops that only move elements."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from intarsia.frontend.stablehlo.program import Op, UnsupportedOpError
from intarsia.frontend.stablehlo.tensors import BOOL, INT64, UINT64, Builder, Tensor
from intarsia.layout.order import inverse


def _constant(b: Builder, op: Op) -> Tensor:
    value = op.attributes["value"]
    if not isinstance(value, np.ndarray):
        raise UnsupportedOpError("whose value is elided or kept in a resource")
    if value.size and not any(value.strides):
        return b.expand(b.constant(value.flat[0], value.dtype), value.shape)
    return b.constant(value, value.dtype)


def _iota(b: Builder, op: Op) -> Tensor:
    (result,) = op.results
    assert result.dtype is not None
    return b.iota(result.shape, op.attributes["iota_dimension"], result.dtype)


def _broadcast(b: Builder, op: Op, x: Tensor) -> Tensor:
    axes, shape = op.attributes["broadcast_dimensions"], op.results[0].shape
    x = b.transpose(b.with_rank(x.compact, x.rank), inverse(axes))
    sizes = dict(zip(sorted(axes), x.shape, strict=True))
    return b.expand(b.reshape(x, [sizes.get(axis, 1) for axis in range(len(shape))]), shape)


def _slice(b: Builder, op: Op, x: Tensor) -> Tensor:
    return b.slice(x, list(map(range, *(op.attributes[key] for key in ("start_indices", "limit_indices", "strides")))))


def reverse(b: Builder, x: Tensor, axes: Sequence[int]) -> Tensor:
    return b.slice(x, [range(size)[:: -1 if axis in axes else 1] for axis, size in enumerate(x.shape)])


def pad(
    b: Builder, x: Tensor, fill: Tensor, low: Sequence[int], high: Sequence[int], gaps: Sequence[int] = ()
) -> Tensor:
    """A negative edge cuts. `gaps` go between the elements."""
    for axis, gap in enumerate(gaps):
        if gap and (size := x.shape[axis]) > 1:
            before, after = x.shape[:axis], x.shape[axis + 1 :]
            column = b.reshape(x, (*before, size, 1, *after))
            spaced = pad(b, column, fill, [0] * column.rank, [gap * (at == axis + 1) for at in range(column.rank)])
            x = b.reshape(spaced, (*before, size * (gap + 1), *after))
            x = b.slice(x, [range(n - gap * (at == axis)) for at, n in enumerate(x.shape)])
    grow = [max(edge, 0) for edge in (*low, *high)]
    if any(grow):
        shape = [size + grow[axis] + grow[axis + x.rank] for axis, size in enumerate(x.shape)]
        x = b.node("Pad", [x, b.constant(grow), fill], x.dtype, shape)
    return b.slice(
        x, [range(max(-start, 0), n + min(end, 0)) for n, start, end in zip(x.shape, low, high, strict=True)]
    )


def _pad(b: Builder, op: Op, x: Tensor, fill: Tensor) -> Tensor:
    return pad(
        b, x, fill, *(op.attributes[key] for key in ("edge_padding_low", "edge_padding_high", "interior_padding"))
    )


def _start(b: Builder, index: Tensor, last: int) -> Tensor:
    """StableHLO moves a window that would not fit."""
    if index.scalar is not None:
        return b.expand(b.constant(min(max(index.scalar, 0), last)), index.shape)
    return b.clip(b.cast(b.apply("Min", index, last) if index.dtype == UINT64 else index, INT64), 0, last)


def _dynamic_slice(b: Builder, op: Op, x: Tensor, *starts: Tensor) -> Tensor:
    for axis, (start, size) in enumerate(zip(starts, op.results[0].shape, strict=True)):
        if size < x.shape[axis]:
            x = b.take(x, b.apply("Add", b.iota([size], 0), _start(b, start, x.shape[axis] - size)), axis)
    return x


def _dynamic_update_slice(b: Builder, _: Op, x: Tensor, update: Tensor, *starts: Tensor) -> Tensor:
    inside = b.constant(0 not in update.shape, BOOL)
    for axis, (start, size) in enumerate(zip(starts, update.shape, strict=True)):
        if size < x.shape[axis]:
            offsets = b.apply("Sub", b.iota([x.shape[axis]], 0), _start(b, start, x.shape[axis] - size))
            nearest = b.clip(offsets, 0, size - 1)
            update = b.take(update, nearest, axis)
            hits = b.apply("Equal", offsets, nearest, dtype=BOOL)
            inside = b.apply("And", inside, b.reshape(hits, [x.shape[axis], *[1] * (x.rank - axis - 1)]))
    return b.where(inside, update, x)


def _gather(b: Builder, op: Op, x: Tensor, indices: Tensor) -> Tensor:
    """Each axis of the operand is either indexed, one element at a time, or taken from its start."""
    numbers, sizes, shape = op.attributes["dimension_numbers"], op.attributes["slice_sizes"], op.results[0].shape
    vector = numbers["index_vector_dim"]
    batch = indices.shape[:vector] + indices.shape[vector + 1 :]
    columns = {
        axis: b.iota(batch, at - (at > vector))
        for axis, at in zip(numbers["operand_batching_dims"], numbers["start_indices_batching_dims"], strict=True)
    }
    for position, axis in enumerate(numbers["start_index_map"]):
        if sizes[axis] not in (1, x.shape[axis]):
            raise UnsupportedOpError("of windows that are neither one element nor a whole axis")
        if sizes[axis] < x.shape[axis]:
            ranges = [range(position, position + 1) if at == vector else range(n) for at, n in enumerate(indices.shape)]
            columns[axis] = _start(b, b.reshape(b.slice(indices, ranges), batch), x.shape[axis] - 1)
    x = b.slice(x, [range(size if axis in columns else sizes[axis]) for axis, size in enumerate(x.shape)])
    x = b.transpose(x, [*columns, *(axis for axis in range(x.rank) if axis not in columns)])
    if len(columns) > 1:
        stacked = b.concat([b.reshape(each, (*batch, 1)) for each in columns.values()], len(batch))
        taken = b.node("GatherND", [x, stacked], x.dtype, batch + x.shape[len(columns) :])
    else:
        taken = b.take(x, next(iter(columns.values())), 0) if columns else b.expand(x, batch + x.shape)
    order = [*(axis for axis in range(len(shape)) if axis not in numbers["offset_dims"]), *numbers["offset_dims"]]
    return b.transpose(b.reshape(taken, [shape[axis] for axis in order]), inverse(tuple(order)))


LOWERERS: dict[str, Callable[..., Tensor]] = {
    "stablehlo.broadcast_in_dim": _broadcast,
    "stablehlo.concatenate": lambda b, op, *parts: b.concat(parts, op.attributes["dimension"]),
    "stablehlo.constant": _constant,
    "stablehlo.dynamic_slice": _dynamic_slice,
    "stablehlo.dynamic_update_slice": _dynamic_update_slice,
    "stablehlo.gather": _gather,
    "stablehlo.iota": _iota,
    "stablehlo.pad": _pad,
    "stablehlo.reshape": lambda b, op, x: b.reshape(x, op.results[0].shape),
    "stablehlo.reverse": lambda b, op, x: reverse(b, x, op.attributes["dimensions"]),
    "stablehlo.slice": _slice,
    "stablehlo.transpose": lambda b, op, x: b.transpose(x, op.attributes["permutation"]),
}

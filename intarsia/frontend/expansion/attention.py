"""Fused attention and rotary positions, spelt as plain exports spell them, so that the same rules fuse them."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from intarsia.frontend.expansion.writer import Expansion, NodeWriter
from intarsia.graph.ir import float_limits
from intarsia.graph.sizes import Extent, Extents, fixed, highest, lesser

_SWAP = [0, 2, 1, 3]


@dataclass(frozen=True)
class Heads:
    """A tensor of shape [batch, count, length, size]."""

    name: str
    batch: Extent
    count: int
    length: Extent
    size: int

    @property
    def shape(self) -> Extents:
        return self.batch, self.count, self.length, self.size


def _heads(w: NodeWriter, name: str, shape: Extents, count: int) -> Heads:
    """From [batch, length, count * size], unless the heads are apart already."""
    if len(shape) == 4:
        return Heads(name, shape[0], fixed(shape[1]), shape[2], fixed(shape[3]))
    w.require(len(shape) == 3 and count > 0 and fixed(shape[2]) % count == 0)
    batch, length, size = shape[0], shape[1], fixed(shape[2]) // count
    return Heads(w.op("Transpose", w.reshape(name, batch, length, count, size), perm=_SWAP), batch, count, length, size)


def _joined(w: NodeWriter, x: Heads) -> str:
    return w.reshape(w.op("Transpose", x.name, perm=_SWAP), x.batch, x.length, x.count * x.size)


def _after_past(w: NodeWriter, position: int, new: Heads) -> Heads:
    if not (past := w.node.operand(position)):
        return new
    length = w.shape(position, 4)[2]
    w.require(w.shape(position) == replace(new, length=length).shape and w.dtype(position) == w.dtype())
    return replace(new, name=w.op("Concat", past, new.name, axis=2), length=length + new.length)


def _attend(w: NodeWriter, query: Heads, key: Heads, value: Heads, bias: str) -> Heads:
    w.require(key.shape[:3] == value.shape[:3] and (query.batch, query.size) == (key.batch, key.size))
    w.require(query.count % key.count == 0)

    def repeated(x: Heads) -> str:
        if x.count == query.count:
            return x.name
        shape = w.constant([x.batch, x.count, query.count // x.count, x.length, x.size])
        wide = w.op("Expand", w.reshape(x.name, x.batch, x.count, 1, x.length, x.size), shape)
        return w.reshape(wide, x.batch, query.count, x.length, x.size)

    scores = w.op("MatMul", query.name, w.op("Transpose", repeated(key), perm=[0, 1, 3, 2]))
    scores = w.op("Mul", scores, w.number(w.node.attr("scale", 0) or 1 / math.sqrt(query.size)))
    if (cap := w.node.attr("softcap", 0)) > 0:
        scores = w.op("Mul", w.op("Tanh", w.op("Div", scores, w.number(cap))), w.number(cap))
    weights = w.op("Softmax", w.plus(scores, bias), axis=-1)
    return replace(query, name=w.op("MatMul", weights, repeated(value)), size=value.size)


def _hidden(w: NodeWriter, where: str, bias: str = "", fill: float = -math.inf) -> str:
    return w.op("Where", where, w.number(fill), bias or w.number(0))


def _future(w: NodeWriter, past: Extent, query: Heads, key: Heads) -> str:
    return w.op("Greater", w.count(0, key.length), w.reshape(w.count(past, past + query.length), query.length, 1))


def _rotated(w: NodeWriter, x: Heads, cos: str, sin: str, rows: Extent, half: int, interleaved: bool) -> Heads:
    """The tables are [rows, length, half], with one row for each item of the batch or one for all."""
    w.require(2 * half <= x.size and rows in (1, x.batch))
    cos, sin = (w.reshape(table, rows, 1, x.length, half) for table in (cos, sin))
    cuts = [(0, 2 * half, 2), (1, 2 * half, 2)] if interleaved else [(0, half, 1), (half, 2 * half, 1)]
    real, imaginary = (w.slice(x.name, 3, *cut) for cut in cuts)
    parts = [
        w.op("Sub", w.op("Mul", real, cos), w.op("Mul", imaginary, sin)),
        w.op("Add", w.op("Mul", imaginary, cos), w.op("Mul", real, sin)),
    ]
    if interleaved:
        pairs = w.op("Concat", *(w.reshape(part, *x.shape[:3], half, 1) for part in parts), axis=4)
        parts = [w.reshape(pairs, *x.shape[:3], 2 * half)]
    if 2 * half < x.size:
        parts.append(w.slice(x.name, 3, 2 * half, x.size))
    return replace(x, name=w.op("Concat", *parts, axis=3) if parts[1:] else parts[0])


def _rotary_embedding(w: NodeWriter) -> list[str]:
    w.understands(range(4), "interleaved num_heads rotary_embedding_dim", scale=1.0, is_packed_batching=0)
    at_positions, at_cos, at_sin = (1, 2, 3) if w.node.domain else (3, 1, 2)
    positions, cos, sin = (w.node.operand(at) for at in (at_positions, at_cos, at_sin))
    shape, table = w.shape(0, 3, 4), w.shape(at_cos, 2 if positions else 3)
    half = fixed(table[-1])
    x = _heads(w, w.node.inputs[0], shape, w.node.attr("num_heads", 0) or fixed(shape[-1]) // (2 * half))
    w.require(2 * half == (w.node.attr("rotary_embedding_dim", 0) or x.size) and table == w.shape(at_sin))
    places = w.shape(at_positions) if positions else table[:2]
    if w.node.domain and places in ((), (1,)):  # where every row starts
        positions, places = w.op("Add", positions, w.count(0, x.length)), (1, x.length)
    w.require(places[1:] == (x.length,))
    if positions:
        cos, sin = w.op("Gather", cos, positions), w.op("Gather", sin, positions)
    x = _rotated(w, x, cos, sin, places[0], half, w.node.attr("interleaved", 0))
    return [x.name if len(shape) == 4 else _joined(w, x)]


def _onnx_attention(w: NodeWriter) -> list[str]:
    known = "is_causal kv_num_heads q_num_heads qk_matmul_output_mode scale softcap"
    w.understands(range(6), known, softmax_precision=1, left_window_size=-1, right_window_size=-1)
    counts = [w.node.attr(name, 0) for name in ("q_num_heads", "kv_num_heads", "kv_num_heads")]
    query, new_key, new_value = (_heads(w, w.node.inputs[n], w.shape(n), count) for n, count in enumerate(counts))
    key, value = _after_past(w, 4, new_key), _after_past(w, 5, new_value)
    w.require(w.dtype(2) == w.dtype() and w.node.attr("scale", 1) > 0)
    bias = mask = w.node.operand(3)
    if mask:
        w.require(w.shape(3)[-1:] == (key.length,) and w.dtype(3) in (w.dtype(), np.bool_))
        bias = _hidden(w, w.op("Not", mask)) if w.dtype(3) == np.bool_ else mask
    if w.node.attr("is_causal", 0):
        bias = _hidden(w, _future(w, key.length - new_key.length, query, key), bias)
    result = _attend(w, query, key, value, bias)
    if mask:  # a row that is masked whole gives zeros
        unseen = w.op("Equal", w.reduce_last("ReduceMax", bias), w.number(-math.inf))
        result = replace(result, name=_hidden(w, unseen, result.name, 0))
    return [result.name if len(w.shape(0)) == 4 else _joined(w, result), key.name, value.name]


def _microsoft_bias(w: NodeWriter, at_mask: int, query: Heads, key: Heads, past: Extent) -> str:
    bias = ""
    if mask := w.node.operand(at_mask):
        shape, batch = w.shape(at_mask), query.batch
        w.require(shape in [(batch,), (batch, key.length), (batch, query.length, key.length)])
        if len(shape) == 1:
            shown = w.op("Less", w.count(0, key.length), w.reshape(w.cast(mask), batch, 1, 1, 1))
        else:
            mask = w.reshape(mask, batch, 1, query.length if len(shape) == 3 else 1, key.length)
            shown = w.op("Greater", mask, w.constant(0, w.dtype(at_mask)))
        least = float(float_limits(w.dtype()).min)
        bias = w.op("Where", shown, w.number(0), w.number(max(w.node.attr("mask_filter_value", -10000.0), least)))
    if w.node.attr("unidirectional", 0):
        w.require(past + query.length == key.length)
        bias = _hidden(w, _future(w, past, query, key), bias)
    return w.plus(bias, w.node.operand(5))


def _packed_attention(w: NodeWriter) -> list[str]:
    known = "mask_filter_value num_heads qkv_hidden_sizes scale unidirectional"
    w.understands((0, 1, 2, 3, 5), known, do_rotary=0, past_present_share_buffer=0)
    x, weights, bias = w.operands(3)
    total = fixed(w.shape(1, 2)[1])
    widths = w.node.attr("qkv_hidden_sizes") or [total // 3] * 3
    w.require(len(widths) == 3 and sum(widths) == total)

    def projected(part: int) -> Heads:
        cut = sum(widths[:part]), sum(widths[: part + 1])
        flat = w.plus(w.op("MatMul", x, w.slice(weights, 1, *cut)), bias and w.slice(bias, 0, *cut))
        return _heads(w, flat, (*w.shape(0, 3)[:2], widths[part]), w.node.attr("num_heads", 0))

    query, key, value = map(projected, range(3))
    return [_joined(w, _attend(w, query, key, value, _microsoft_bias(w, 3, query, key, 0)))]


def _multi_head_attention(w: NodeWriter) -> list[str]:
    w.understands(range(8), "mask_filter_value num_heads scale unidirectional")
    shapes, bias = [w.shape(0, 3), w.shape(1, 3, 4), w.shape(2, 3, 4)], w.node.operand(3)
    w.require(len(shapes[1]) == len(shapes[2]) == 3 or not (bias or w.node.operand(6)))

    def biased(part: int) -> Heads:
        start = part * shapes[0][-1]
        flat = w.plus(w.node.inputs[part], bias and w.slice(bias, 0, start, start + shapes[part][-1]))
        return _heads(w, flat, shapes[part], w.node.attr("num_heads", 0))

    query, new_key, new_value = map(biased, range(3))
    key, value = _after_past(w, 6, new_key), _after_past(w, 7, new_value)
    result = _attend(w, query, key, value, _microsoft_bias(w, 4, query, key, key.length - new_key.length))
    return [_joined(w, result), *([key.name, value.name] if len(shapes[1]) == 3 else [])]


def _group_query_attention(w: NodeWriter) -> list[str]:
    """Each item's new keys follow its own past, whose length `seqlens_k` gives. With a batch of one, that must be the
    whole of the cache, which can then be appended to in place. In a larger batch the cache is gathered anew.
    """
    known = "do_rotary kv_num_heads local_window_size num_heads rotary_interleaved scale softcap"
    unused = {"causal": 1, "qk_output": 0, "sliding_window_cache": 0, "k_quant_type": "NONE", "v_quant_type": "NONE"}
    w.understands((*range(9), 10), f"{known} smooth_softmax", **unused)
    w.require(w.node.attr("smooth_softmax", 0) <= 0)
    query, key, value = _grouped_heads(w)
    batch, length = query.batch, query.length
    past = w.shape(3, 4)[2] if w.node.operand(3) else 0
    total = w.node.operand(6)
    w.require(total in w.single.constants and list(w.single.contents(total).flat) == [past + length])
    w.require(key.length == length and w.shape(5) in [(batch,), (batch, 1)])

    last = w.reshape(w.cast(w.node.inputs[5]), batch, 1, 1, 1)
    rows: Extent = 1
    start = w.constant(past)
    if highest(batch) > 1:
        spare = w.op("Sub", last, w.constant(length - 1))
        rows, start = batch, w.op("Where", w.op("Less", spare, w.constant(0)), w.constant(0), spare)
    else:
        # Looking up the amount of padding in a table of one entry fails unless it is 0.
        padding = w.op("Abs", w.op("Sub", last, w.constant(past + length - 1)))
        padding = w.op("Mul", padding, w.constant(lesser(past, 1)))
        assumption = "there is padding in the cache, which only kernels for batches of more than 1 can take"
        last = w.op("Add", last, w.op("Gather", w.constant([0]), padding, assumption=assumption))
    places = w.op("Add", w.reshape(w.count(0, length), 1, 1, length, 1), start)
    if w.node.attr("do_rotary", 0):
        cos, sin = (w.op("Gather", w.node.operand(at), places) for at in (7, 8))
        half, interleaved = fixed(w.shape(7, 2)[1]), w.node.attr("rotary_interleaved", 0)
        query, key = (_rotated(w, x, cos, sin, rows, half, interleaved) for x in (query, key))
    key, value = _after_past(w, 3, key), _after_past(w, 4, value)
    if highest(batch) > 1 and past != 0:
        key, value = (_closed_up(w, x, start, past) for x in (key, value))

    columns = w.count(0, past + length)
    unseen = w.op("Or", w.op("Greater", columns, places), w.op("Greater", columns, last))
    if (window := w.node.attr("local_window_size", -1)) >= 0:
        w.require(window > 0)
        newest = w.op("Where", w.op("Less", last, places), last, places)
        unseen = w.op("Or", unseen, w.op("Greater", w.op("Sub", newest, columns), w.constant(window - 1)))
    w.require(not w.node.operand(10) or w.shape(10, 4)[2:] == (length, past + length))
    result = _attend(w, query, key, value, _hidden(w, unseen, w.node.operand(10)))
    return [_joined(w, result), key.name, value.name]


def _grouped_heads(w: NodeWriter) -> list[Heads]:
    counts = [w.node.attr(name, 0) for name in ("num_heads", "kv_num_heads", "kv_num_heads")]
    if w.node.operand(1):
        return [_heads(w, w.node.inputs[n], w.shape(n, 3), count) for n, count in enumerate(counts)]
    *rows, width = w.shape(0, 3)
    w.require(min(counts) > 0 and fixed(width) % sum(counts) == 0)
    size = fixed(width) // sum(counts)
    edges = [size * sum(counts[:n]) for n in range(4)]
    return [
        _heads(w, w.slice(w.node.inputs[0], 2, *edges[n : n + 2]), (*rows, size * count), count)
        for n, count in enumerate(counts)
    ]


def _closed_up(w: NodeWriter, cache: Heads, start: str, past: Extent) -> Heads:
    """Moves each item's new entries from `past` back to its own `start`, and leaves zeros after them."""
    place = w.reshape(w.count(0, cache.length), 1, 1, cache.length, 1)
    moved = w.op("Add", w.op("Sub", place, start), w.constant(past))
    source = w.op("Where", w.op("Less", place, start), place, moved)
    beyond = w.op("Greater", source, w.constant(cache.length - 1))
    source = w.op("Expand", w.op("Where", beyond, w.constant(0), source), w.constant(list(cache.shape)))
    return replace(cache, name=_hidden(w, beyond, w.op("GatherElements", cache.name, source, axis=2), 0))


EXPANSIONS: dict[str, Expansion] = {
    "Attention": _onnx_attention,
    "RotaryEmbedding": _rotary_embedding,
    "com.microsoft.RotaryEmbedding": _rotary_embedding,
    "com.microsoft.Attention": _packed_attention,
    "com.microsoft.MultiHeadAttention": _multi_head_attention,
    "com.microsoft.GroupQueryAttention": _group_query_attention,
}

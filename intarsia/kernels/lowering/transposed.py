"""ConvTranspose, as ordinary convolutions of its own input.

Outputs at the same *phase*, which is their position modulo the stride, all use the same taps. Each phase is therefore
a small convolution with a stride of 1, and no inserted zero is ever multiplied. Phases with equally many taps become
the output channels of one product.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from intarsia.errors import UnsupportedError
from intarsia.graph.ir import Node
from intarsia.graph.shapes import transposed_windows
from intarsia.graph.sizes import fixed, lowest
from intarsia.kernels.expr import Expr, Within, branch, literal
from intarsia.kernels.geometry import Window
from intarsia.kernels.index import Index, flatten, unflatten
from intarsia.kernels.lowering.builder import LazyTensor, Lowerer, Point, ProgramBuilder
from intarsia.kernels.lowering.normalization import per_channel
from intarsia.kernels.lowering.reductions import combine


@dataclass(frozen=True)
class _Phases:
    """Neighbouring phases along one axis. Each uses the taps that follow those of the one before."""

    first: int
    count: int
    taps: range  # of the first phase, from the last down
    reach: int  # how many inputs back the last tap reads


def _phases(kernel: int, stride: int, dilation: int) -> list[_Phases]:
    found: list[_Phases] = []
    for phase in range(stride):
        if own := [tap for tap in range(kernel) if tap * dilation % stride == phase]:
            taps = range(own[-1], own[0] - 1, -stride // math.gcd(stride, dilation))
            if found and dilation == 1 and len(found[-1].taps) == len(taps):
                found[-1] = replace(found[-1], count=found[-1].count + 1)
            else:
                found.append(_Phases(phase, 1, taps, own[-1] * dilation // stride))
    return found


def _conv_transpose(builder: ProgramBuilder, node: Node) -> LazyTensor:
    image, filters = builder.operands(node)[:2]
    groups, bias = node.attr("group", 1), builder.optional(node, 2)
    inputs, outputs, *kernel = map(fixed, filters.shape)
    if 0 in map(lowest, filters.shape + image.shape[2:]) or image.shape[1] != inputs or inputs % groups:
        raise UnsupportedError("the filters of ConvTranspose do not fit its input's channels")
    strides, dilations = (node.attr(name) or [1] * len(kernel) for name in ("strides", "dilations"))
    space, cropped = transposed_windows(node, image.shape[2:], kernel)
    if builder.result_shape(node) != (image.shape[0], groups * outputs, *space):
        raise UnsupportedError("the shape of ConvTranspose's result does not follow from its operands")
    counts = tuple((n + cut - 1) // stride + 1 for n, cut, stride in zip(space, cropped, strides, strict=True))
    spacing = tuple(dilation // math.gcd(stride, dilation) for stride, dilation in zip(strides, dilations, strict=True))

    def channels(phases: Sequence[_Phases]) -> tuple[int, ...]:
        return (groups, *(each.count for each in phases), outputs)

    def convolved(phases: Sequence[_Phases]) -> LazyTensor:
        def weight(point: Point) -> Expr:
            group, *offsets, output = unflatten(point[0], channels(phases))
            places = zip(phases, offsets, point[2:], strict=True)
            taps = (offset + tap * each.taps.step + each.taps.start for each, offset, tap in places)
            return filters.at(group * (inputs // groups) + point[1], output, *taps)

        size, before = tuple(len(each.taps) for each in phases), tuple(each.reach for each in phases)
        spans = zip(counts, size, spacing, before, image.shape[2:], strict=True)
        after = tuple(count + (taps - 1) * step - reach - extent for count, taps, step, reach, extent in spans)
        window = Window(image.shape[2:], counts, size, (1,) * len(size), spacing, before, after)
        own = LazyTensor((math.prod(channels(phases)), inputs // groups, *size), filters.dtype, weight)
        return builder.convolution(image, own, window, groups)

    choices = list(itertools.product(*map(_phases, kernel, strides, dilations)))
    parts = list(map(convolved, choices))

    def element(point: Point) -> Expr:
        item, channel, *place = point
        shifted = [(index + cut, stride) for index, cut, stride in zip(place, cropped, strides, strict=True)]
        value: Expr = literal(0, image.dtype)
        for phases, part in zip(choices, parts, strict=True):
            offsets: list[Index] = [
                at % stride - each.first for (at, stride), each in zip(shifted, phases, strict=True)
            ]
            tests = [Within(offset, 0, each.count) for offset, each in zip(offsets, phases, strict=True)]
            own = flatten((channel // outputs, *offsets, channel % outputs), channels(phases))
            value = branch(tests, part.at(item, own, *(at // stride for at, stride in shifted)), value)
        return value

    result = builder.result(node, element)
    return result if bias is None else combine(lambda x, b: x + b, result, per_channel(bias, len(image.shape)))


LOWERERS: dict[str, Lowerer] = {"ConvTranspose": _conv_transpose}

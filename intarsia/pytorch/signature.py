"""Sorts a captured graph's arguments into weights, inputs, sizes and plain numbers."""

from __future__ import annotations

import re
from bisect import bisect_left
from collections.abc import Sequence
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import statically_known_true

from intarsia.frontend.dimensions import SIZE_LIMIT

Axis = tuple[int, int]
"""An argument's position, and one of its axes."""
Bounds = tuple[int, int]

_SYMBOL = re.compile(r"[a-z]+[0-9]+")
_FORMULA = re.compile(r"\w+(?:(?: \+ |\*)\w+)*(?: - [0-9]+)?")


def example_of(node: torch.fx.Node) -> Any:
    """The value with which PyTorch traced the node. A tensor has symbolic sizes, and no data."""
    return node.meta.get("example_value")


def known_bounds(size: Any) -> Bounds:
    """What PyTorch has proved of a symbolic size. Asking this way adds no guard."""
    sizes = range(SIZE_LIMIT)
    low = bisect_left(sizes, True, key=lambda bound: not statically_known_true(size > bound))
    return low, bisect_left(sizes, True, lo=low, key=lambda bound: statically_known_true(size <= bound))


class GraphSignature:
    def __init__(self, graph: torch.fx.Graph) -> None:
        nodes = graph.find_nodes(op="placeholder")
        self.count = len(nodes)
        self.weights: list[int] = []
        self.inputs: dict[int, str] = {}
        self.numbers: list[int] = []  # a plan is tuned for one value of each
        self.sizes: dict[int, str] = {}  # arguments that repeat a dimension
        self.axes: dict[str, list[Axis]] = {}  # by dimension, which is named by its symbolic size
        self.bounds: dict[str, Bounds | None] = {}  # of dimensions that are no formula; None if it takes no range
        for place, node in enumerate(nodes):
            if not (node.users and isinstance(value := example_of(node), torch.Tensor)):
                continue
            open_axes = [axis for axis, size in enumerate(value.shape) if not str(size).isdecimal()]
            if not open_axes and (isinstance(value, torch.nn.Parameter) or "_buffers_" in node.name):
                self.weights.append(place)
            elif value.ndim == 0 and all(user.target == "item" for user in node.users):  # how a float is passed
                self.numbers.append(place)
            else:
                self.inputs[place] = node.name
                for axis in open_axes:
                    self.axes.setdefault(str(value.shape[axis]), []).append((place, axis))
        for name, ((place, axis), *_) in self.axes.items():
            if _SYMBOL.fullmatch(name):
                self.bounds[name] = known_bounds(example_of(nodes[place]).shape[axis])
            elif not (_FORMULA.fullmatch(name) and set(_SYMBOL.findall(name)) <= self.axes.keys()):
                self.bounds[name] = None
        for place, node in enumerate(nodes):
            if node.users and not isinstance(value := example_of(node), torch.Tensor):
                if str(value) in self.axes:
                    self.sizes[place] = str(value)
                else:
                    self.numbers.append(place)
        self._sources = [self.axes[name][0] for name in self.bounds]

    def sizes_in(self, arguments: Sequence[Any]) -> list[int]:
        """In the order of `bounds`."""
        return [arguments[place].shape[axis] for place, axis in self._sources]

    def numbers_in(self, arguments: Sequence[Any]) -> str:
        """As text, in which a NaN equals itself and the two zeros differ."""
        values = (arguments[place] for place in self.numbers)
        return repr([value.item() if isinstance(value, torch.Tensor) else value for value in values])

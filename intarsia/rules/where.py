"""Tests on the tensors that a pattern names."""

from __future__ import annotations

import json
import operator
from collections.abc import Callable
from typing import Annotated, Any, Literal, Self

import numpy as np
import onnx
from pydantic import BeforeValidator, Field, StrictInt, model_validator

from intarsia.graph.ir import Graph, Node, is_float
from intarsia.graph.protos import schema_of
from intarsia.rules.documents import DocumentFieldError, StrictDocument
from intarsia.rules.names import check_dtype, dtype_name


def _check_number(value: Any) -> Any:
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise ValueError("expected a number")
    return value


def _check_value(value: Any) -> Any:
    items = [item for item in value if item is not None] if isinstance(value, list | tuple) else [value]
    if not all(isinstance(item, int | float | str) for item in items):
        raise ValueError("expected a number, a string, a boolean or a list of them")
    return value


Scalar = bool | int | float | str
Number = Annotated[int | float, BeforeValidator(_check_number)]
Value = Annotated[Scalar | tuple[Scalar | None, ...], BeforeValidator(_check_value)]


class Where(StrictDocument):
    """Compares one subject (`attr`, `dim` or `prop`) of the tensor named `of`. A missing or symbolic value fails."""

    of: str
    attr: str | None = None
    dim: StrictInt | None = None
    prop: Literal["dtype", "rank", "shape", "value"] | None = None
    eq: Value | None = None
    in_: tuple[Value, ...] | None = Field(default=None, alias="in")
    min: Number | None = None
    max: Number | None = None
    multiple_of: Annotated[StrictInt, Field(gt=0)] | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if [self.attr, self.dim, self.prop].count(None) != 2:
            raise ValueError("a test needs exactly one of 'attr', 'dim' and 'prop'")
        if not self._comparisons():
            raise ValueError("a test needs one of 'eq', 'in', 'min', 'max' and 'multiple_of'")
        if self.prop == "dtype":
            for key, expected in self._comparisons().items():
                try:
                    for name in expected if key == "in" else [expected]:
                        check_dtype(name)
                except ValueError as error:
                    raise DocumentFieldError(str(error), key) from error
        return self

    def _comparisons(self) -> dict[str, Any]:
        given = {"eq": self.eq, "in": self.in_, "min": self.min, "max": self.max, "multiple_of": self.multiple_of}
        return {key: expected for key, expected in given.items() if expected is not None}

    def failure(self, graph: Graph, tensor: str) -> str | None:
        """Why the tensor fails this test, or None if it passes."""
        actual = self._subject(graph, tensor)
        for key, expected in self._comparisons().items():
            if actual is None or not _COMPARISONS[key](actual, expected):
                subject = self.prop or (f"attribute {self.attr}" if self.attr else f"dim {self.dim}")
                shown = "missing or symbolic" if actual is None else _show(actual)
                return f"${self.of} is {tensor!r}, whose {subject} is {shown}, which fails {key} {json.dumps(expected)}"
        return None

    def _subject(self, graph: Graph, tensor: str) -> Any:
        shape = graph.types[tensor].shape
        if self.attr is not None:
            return _attribute(graph.nodes[graph.producer[tensor]], self.attr) if tensor in graph.producer else None
        if self.prop == "dtype":
            return dtype_name(graph.types[tensor].dtype)
        if self.prop == "value":
            constant = graph.constants.get(tensor)
            return constant.flat[0] if constant is not None and constant.size == 1 else None
        if shape is None:
            return None
        sizes = [size if isinstance(size, int) else None for size in shape]
        if self.dim is not None:
            return sizes[self.dim] if -len(sizes) <= self.dim < len(sizes) else None
        return len(sizes) if self.prop == "rank" else sizes


def _attribute(node: Node, name: str) -> Any:
    proto = node.attributes.get(name)
    if proto is None:
        schema = schema_of(node.op, node.domain, node.version)
        if schema is None or name not in schema.attributes:
            return None
        proto = schema.attributes[name].default_value
    return _plain(onnx.helper.get_attribute_value(proto)) if proto.type else None


def _plain(value: Any) -> Any:
    match value:
        case list():
            return [_plain(item) for item in value]
        case bytes():
            return value.decode(errors="replace")
        case float():
            return np.float32(value)
        case int():
            return value
    return None  # tensors and graphs cannot be compared


def _show(actual: Any) -> str:
    if isinstance(actual, list):
        return f"[{', '.join(map(_show, actual))}]"
    return "?" if actual is None else str(actual)


def _rounded_like(actual: Any, expected: Any) -> Any:
    """A spec's 0.1 must equal a model's 0.1, whatever precision the model stores it in."""
    if isinstance(actual, np.generic) and is_float(actual.dtype) and isinstance(expected, float):
        with np.errstate(over="ignore"):
            return actual.dtype.type(expected)
    return expected


def _equals(actual: Any, expected: Any) -> bool:
    if isinstance(actual, list) and isinstance(expected, tuple):
        return len(actual) == len(expected) and all(map(_equals, actual, expected))
    if isinstance(actual, list) or isinstance(expected, tuple):
        return False
    return expected is None or bool(actual == _rounded_like(actual, expected))


def _each_number(holds: Callable[[Any, Any], Any]) -> Callable[[Any, Any], bool]:
    def compare(actual: Any, expected: Any) -> bool:
        items = actual if isinstance(actual, list) else [actual]
        return all(not isinstance(item, str | None) and holds(item, _rounded_like(item, expected)) for item in items)

    return compare


_COMPARISONS: dict[str, Callable[[Any, Any], bool]] = {
    "eq": _equals,
    "in": lambda actual, options: any(_equals(actual, option) for option in options),
    "min": _each_number(operator.ge),
    "max": _each_number(operator.le),
    "multiple_of": _each_number(lambda actual, divisor: float(actual) % divisor == 0),
}

"""How the manifest's dataclasses are written as JSON. Binaries and arrays become the names of blobs."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import fields, is_dataclass
from functools import cache
from itertools import starmap
from types import NoneType, UnionType
from typing import Any, Protocol, get_args, get_origin, get_type_hints

import numpy as np

from intarsia.graph.sizes import Size, Symbol, symbols_of
from intarsia.graph.types import Array, ValueType, dtype_named
from intarsia.runtime.formulas import parse_size

_SIZE_LISTS = ("contents", "lengths")


class BlobCodec(Protocol):
    """A plan file's writer turns values into what the JSON holds, and its reader turns those back."""

    def binary(self, value: Any, /) -> Any: ...

    def array(self, value: Any, /) -> Any: ...


def axis_to_json(axis: object) -> object:
    if not isinstance(axis, Size):
        return axis
    return {"size": str(axis), "symbols": [[s.number, s.low, s.high, s.typical] for s in symbols_of([axis])]}


def axis_from_json(item: Any) -> Any:
    return parse_size(item["size"], tuple(starmap(Symbol, item["symbols"]))) if isinstance(item, dict) else item


def type_to_json(known: ValueType) -> dict[str, Any]:
    shape = None if known.shape is None else list(map(axis_to_json, known.shape))
    sizes = {name: list(map(axis_to_json, getattr(known, name))) for name in _SIZE_LISTS if getattr(known, name)}
    return {"dtype": None if known.dtype is None else known.dtype.name, "shape": shape, **sizes}


def type_from_json(item: dict[str, Any]) -> ValueType:
    dtype = None if item["dtype"] is None else dtype_named(item["dtype"])
    shape = None if item["shape"] is None else tuple(map(axis_from_json, item["shape"]))
    return ValueType(dtype, shape, None, *(tuple(map(axis_from_json, item.get(name, ()))) for name in _SIZE_LISTS))


def to_json(value: Any, blobs: BlobCodec) -> Any:
    match value:
        case bytes():
            return blobs.binary(value)
        case np.ndarray():
            return blobs.array(value)
        case ValueType():
            return type_to_json(value)
        case Size():
            return axis_to_json(value)
        case Mapping():
            return {key: to_json(item, blobs) for key, item in value.items()}
        case list() | tuple():
            return [to_json(item, blobs) for item in value]
    if is_dataclass(value):
        return {each.name: to_json(getattr(value, each.name), blobs) for each in fields(value)}
    return value


@cache
def decoder(hint: Any) -> Callable[[Any, BlobCodec], Any]:
    """The inverse of `to_json` for one type. Importing a library for this would double a plan's start-up time."""
    origin, arguments = get_origin(hint), get_args(hint)
    if hint is bytes:
        return lambda item, blobs: blobs.binary(item)
    if hint == Array:
        return lambda item, blobs: blobs.array(item)
    if hint is ValueType:
        return lambda item, _: type_from_json(item)
    if hint == int | Size:
        return lambda item, _: axis_from_json(item)
    if origin is dict:
        read = decoder(arguments[1])
        return lambda item, blobs: {arguments[0](key): read(each, blobs) for key, each in item.items()}
    if origin in (list, tuple):  # whose elements are all of one type
        read = decoder(arguments[0])
        return lambda item, blobs: origin([read(each, blobs) for each in item])
    if origin is UnionType and NoneType not in arguments:
        kinds = {each.kind: each for each in arguments}
        return lambda item, blobs: decoder(kinds[item["kind"]])(item, blobs)
    if origin is UnionType and is_dataclass(arguments[0]):
        return lambda item, blobs: None if item is None else decoder(arguments[0])(item, blobs)
    if isinstance(hint, type) and is_dataclass(hint):
        return lambda item, blobs: hint(**{key: read(item[key], blobs) for key, read in _readers(hint) if key in item})
    return lambda item, _: item


@cache
def _readers(kind: Any) -> list[tuple[str, Callable[[Any, BlobCodec], Any]]]:
    """Made on first use, since a program may hold programs."""
    hints = get_type_hints(kind)
    return [(each.name, decoder(hints[each.name])) for each in fields(kind)]

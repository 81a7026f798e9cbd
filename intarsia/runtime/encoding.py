"""How the manifest's binaries, arrays and types are written as JSON. Large values become the names of blobs."""

from __future__ import annotations

from collections.abc import Callable
from itertools import starmap
from typing import Annotated, Any

from pydantic import GetPydanticSchema
from pydantic_core import core_schema

from intarsia.graph.sizes import Size, Symbol, symbols_of
from intarsia.graph.types import Array, ValueType, dtype_named
from intarsia.runtime.formulas import parse_size


def _axis_to_json(axis: object) -> object:
    if not isinstance(axis, Size):
        return axis
    return {"size": str(axis), "symbols": [[s.number, s.low, s.high, s.typical] for s in symbols_of([axis])]}


def _axis_from_json(item: Any) -> Any:
    return parse_size(item["size"], tuple(starmap(Symbol, item["symbols"]))) if isinstance(item, dict) else item


def type_to_json(known: ValueType) -> dict[str, Any]:
    shape = None if known.shape is None else list(map(_axis_to_json, known.shape))
    contents = {"contents": list(map(_axis_to_json, known.contents))} if known.contents else {}
    return {"dtype": None if known.dtype is None else known.dtype.name, "shape": shape, **contents}


def type_from_json(item: dict[str, Any]) -> ValueType:
    dtype = None if item["dtype"] is None else dtype_named(item["dtype"])
    shape = None if item["shape"] is None else tuple(map(_axis_from_json, item["shape"]))
    return ValueType(dtype, shape, contents=tuple(map(_axis_from_json, item.get("contents", ()))))


def _coded(encode: Callable[[Any, Any], Any], decode: Callable[[Any, Any], Any]) -> GetPydanticSchema:
    """Both functions get the value and pydantic's `info`, whose context is the file's blob writer or reader."""
    encoder = core_schema.plain_serializer_function_ser_schema(encode, info_arg=True)
    return GetPydanticSchema(lambda *_: core_schema.with_info_plain_validator_function(decode, serialization=encoder))


StoredBytes = Annotated[
    bytes, _coded(lambda value, info: info.context.binary(value), lambda name, info: info.context.binary(name))
]
StoredArray = Annotated[
    Array, _coded(lambda value, info: info.context.array(value), lambda item, info: info.context.array(item))
]
StoredType = Annotated[ValueType, _coded(lambda value, _: type_to_json(value), lambda item, _: type_from_json(item))]
StoredExtent = Annotated[
    int | Size, _coded(lambda value, _: _axis_to_json(value), lambda item, _: _axis_from_json(item))
]

"""How the manifest's binaries, arrays and types are written as JSON. Large values become the names of blobs."""

from __future__ import annotations

from collections.abc import Callable
from typing import Annotated, Any

from pydantic import GetPydanticSchema
from pydantic_core import core_schema

from intarsia.graph.types import Array, ValueType, dtype_named


def type_to_json(value_type: ValueType) -> dict[str, Any]:
    return {"dtype": None if value_type.dtype is None else value_type.dtype.name, "shape": value_type.shape}


def type_from_json(item: dict[str, Any]) -> ValueType:
    dtype, shape = item["dtype"], item["shape"]
    return ValueType(None if dtype is None else dtype_named(dtype), None if shape is None else tuple(shape))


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

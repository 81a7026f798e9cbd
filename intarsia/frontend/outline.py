"""A model without its bulk data, read straight from the file, so that a model of any size is checked in little memory.

Protobuf parses a message only whole. This walks the wire format instead: it copies small fields, enters large messages
and skips large values.
"""

from __future__ import annotations

from pathlib import Path
from typing import Any, BinaryIO

import onnx

from intarsia.errors import BadInputError
from intarsia.frontend.other_formats import HEAD_BYTES, refuse_other_formats
from intarsia.limits import MAX_GRAPH_DEPTH, MAX_NODES, MAX_OUTLINE_BYTES

_SMALL_BYTES = 4096
_MAX_FIELDS = 4 * MAX_NODES  # a node each, with its weight, its result's type and some to spare
_MAX_DEPTH = 3 * MAX_GRAPH_DEPTH + 8  # a body lies in an attribute of a node
_VARINT, _DELIMITED = 0, 2
_FIXED_BYTES = {1: 8, 5: 4}
# These may hold a field for each element, and nothing that is checked follows them.
_LISTS = {"onnx.TensorProto.string_data", *(f"onnx.AttributeProto.{name}" for name in ("floats", "ints", "strings"))}

TOO_MANY_NODES = f"the model has over {MAX_NODES:,} nodes, which is the limit; split it"
TOO_DEEP = f"the model nests bodies over {MAX_GRAPH_DEPTH} deep, which is the limit; flatten its control flow"
_DAMAGED = "the file is not an ONNX model, or is truncated; export the model again, or check that it was copied whole"


def write_outline(model: Path, outline: Path) -> None:
    with model.open("rb") as stream:
        refuse_other_formats(stream.peek(HEAD_BYTES))
        outline.write_bytes(_Reader(stream).message(onnx.ModelProto.DESCRIPTOR, model.stat().st_size, 0))


class _Reader:
    def __init__(self, stream: BinaryIO) -> None:
        self._stream = stream
        self._fields = self._nodes = self._bytes = 0

    def message(self, descriptor: Any, end: int, depth: int) -> bytearray:
        if depth > _MAX_DEPTH:
            raise BadInputError(TOO_DEEP)
        stream, kept = self._stream, bytearray()
        fields = {field.number: (field.full_name, field.message_type) for field in descriptor.fields}
        while stream.tell() < end:
            tag = self._varint()
            name, inner = fields.get(tag >> 3, ("", None))
            if name in _LISTS:
                stream.seek(end)
                break
            self._count(name)
            if tag & 7 == _VARINT:
                kept += _varint(tag) + _varint(self._varint())
            elif tag & 7 in _FIXED_BYTES:
                kept += _varint(tag) + stream.read(_FIXED_BYTES[tag & 7])
            elif tag & 7 != _DELIMITED or (length := self._varint()) > end - stream.tell():
                raise BadInputError(_DAMAGED)
            elif length <= _SMALL_BYTES:
                self._bytes += length
                kept += _varint(tag) + _varint(length) + stream.read(length)
            elif inner is not None:
                content = self.message(inner, stream.tell() + length, depth + 1)
                kept += _varint(tag) + _varint(len(content)) + content
            else:
                stream.seek(length, 1)
        if stream.tell() != end:
            raise BadInputError(_DAMAGED)
        return kept

    def _count(self, name: str) -> None:
        self._fields += 1
        self._nodes += name.endswith(".node")
        if self._nodes > MAX_NODES:
            raise BadInputError(TOO_MANY_NODES)
        if self._fields > _MAX_FIELDS or self._bytes > MAX_OUTLINE_BYTES:
            raise BadInputError(
                f"without its weights, the model has over {_MAX_FIELDS:,} parts or {MAX_OUTLINE_BYTES >> 20} MiB, "
                "which are the limits; split it, or strip its metadata"
            )

    def _varint(self) -> int:
        value = shift = 0
        while shift < 70 and (byte := self._stream.read(1)):
            value |= (byte[0] & 127) << shift
            if byte[0] < 128:
                return value
            shift += 7
        raise BadInputError(_DAMAGED)


def _varint(value: int) -> bytes:
    return bytes((value,)) if value < 128 else bytes((value & 127 | 128,)) + _varint(value >> 7)

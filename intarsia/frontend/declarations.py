"""Reads a model's metadata, and the types that it declares for its outputs."""

from __future__ import annotations

import onnx

from intarsia.graph.declarations import ModelDeclarations, ModelMetadata
from intarsia.graph.protos import type_from_proto


def read_declarations(model: onnx.ModelProto) -> ModelDeclarations:
    graph = model.graph
    texts = map(_text, (model.producer_name, graph.name, model.domain, model.doc_string, graph.doc_string))
    producer, name, domain, description, graph_description = texts
    custom = {_text(entry.key): _text(entry.value) for entry in model.metadata_props}
    return ModelDeclarations(
        ModelMetadata(producer, name, domain, description, graph_description, model.model_version, custom),
        {value.name: type_from_proto(value.type) for value in graph.output},
        {value.name: _type_name(value.type) for value in graph.output},
    )


def _text(value: str | bytes) -> str:
    """Protobuf gives bytes for a string that is not UTF-8."""
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def _type_name(proto: onnx.TypeProto) -> str:
    def element(code: int) -> str:
        return onnx.TensorProto.DataType.Name(code).lower()

    match proto.WhichOneof("value"):
        case "sequence_type":
            return f"seq({_type_name(proto.sequence_type.elem_type)})"
        case "optional_type":
            return f"optional({_type_name(proto.optional_type.elem_type)})"
        case "map_type":
            return f"map({element(proto.map_type.key_type)},{_type_name(proto.map_type.value_type)})"
    return f"tensor({element(proto.tensor_type.elem_type)})"

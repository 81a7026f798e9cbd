"""What a model's file says beside its graph. Tuning ignores it, and a plan passes it on to applications."""

from __future__ import annotations

from dataclasses import dataclass, field

from intarsia.graph.types import ValueType


@dataclass(frozen=True)
class ModelMetadata:
    """With the attributes of ONNX Runtime's class of this name."""

    producer_name: str = ""
    graph_name: str = ""
    domain: str = ""
    description: str = ""
    graph_description: str = ""
    version: int = 0
    custom_metadata_map: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class ModelDeclarations:
    metadata: ModelMetadata = field(default_factory=ModelMetadata)
    outputs: dict[str, ValueType] = field(default_factory=dict)
    type_names: dict[str, str] = field(default_factory=dict)  # of the outputs, as in `seq(tensor(float))`

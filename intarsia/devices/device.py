"""What a cost was measured on. These are plain dataclasses, so that loading a plan need not import pydantic."""

from __future__ import annotations

import hashlib
import json
from dataclasses import dataclass, field
from typing import ClassVar, Literal

DeviceKind = Literal["cpu", "cuda"]  # those that a worker can use
KIND_PATTERN = "^[a-z][a-z0-9_-]{0,31}$"
Precision = Literal["fp32", "tf32", "fp16", "bf16", "int8", "int4"]
INTEGER_PRECISIONS: tuple[Precision, ...] = ("int8", "int4")  # what these leave unquantised keeps its own type


@dataclass(frozen=True, kw_only=True)
class Device:
    __pydantic_config__: ClassVar = {"extra": "forbid"}  # in the API's bodies, which also read the fields' metadata

    # A `DeviceKind`, unless a compiler reports on a device of its own.
    kind: str = field(metadata={"pattern": KIND_PATTERN})
    model: str
    isa: str = ""  # "avx512", "avx2", "neon" or "baseline"; on a GPU, "sm_90" and the like
    # Whatever else changes costs: multiprocessors, power limit, driver.
    details: dict[str, str] = field(default_factory=dict, metadata={"json_schema_extra": {"default": {}}})
    index: int = 0  # which of this host's devices; not part of the fingerprint
    cores: int = 1  # CPU cores that this process may use; not part of the fingerprint

    @property
    def fingerprint(self) -> str:
        facts = [self.kind, self.model, self.isa, sorted(self.details.items())]
        return hashlib.sha256(json.dumps(facts, separators=(",", ":")).encode()).hexdigest()[:16]


@dataclass(frozen=True, kw_only=True)
class Target:
    """A device, and how a job may use it."""

    device: Device
    threads: int = 1
    precision: Precision = "fp32"

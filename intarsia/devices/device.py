"""What a cost was measured on."""

from __future__ import annotations

import hashlib
import json
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

DeviceKind = Literal["cpu", "cuda"]  # those that a worker can use
KIND_PATTERN = "^[a-z][a-z0-9_-]{0,31}$"
Precision = Literal["fp32", "tf32", "fp16", "bf16"]


class Device(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    kind: str = Field(pattern=KIND_PATTERN)  # a `DeviceKind`, unless a compiler reports on a device of its own
    model: str
    isa: str = ""  # "avx512", "avx2", "neon" or "baseline"; on a GPU, "sm_90" and the like
    details: dict[str, str] = {}  # whatever else changes costs: multiprocessors, power limit, driver
    index: int = 0  # which of this host's devices; not part of the fingerprint
    cores: int = 1  # CPU cores that this process may use; not part of the fingerprint

    @property
    def fingerprint(self) -> str:
        facts = [self.kind, self.model, self.isa, sorted(self.details.items())]
        return hashlib.sha256(json.dumps(facts, separators=(",", ":")).encode()).hexdigest()[:16]


class Target(BaseModel):
    """A device, and how a job may use it."""

    model_config = ConfigDict(frozen=True)

    device: Device
    threads: int = 1
    precision: Precision = "fp32"

"""Describes this machine's CPU."""

from __future__ import annotations

import math
import os
import platform
import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from numpy._core._multiarray_umath import __cpu_features__  # type: ignore[import-not-found,unused-ignore]

from intarsia.devices.device import Device


@dataclass(frozen=True)
class InstructionSet:
    features: tuple[str, ...]  # as NumPy names them
    flags: tuple[str, ...]
    lanes: int  # float32 values in a vector register
    registers: int


_AVX2_FLAGS = ("-mavx2", "-mfma")
INSTRUCTION_SETS = {
    "avx512": InstructionSet(
        ("AVX512F", "AVX512DQ", "AVX512BW", "AVX512VL"),
        (*_AVX2_FLAGS, "-mavx512f", "-mavx512dq", "-mavx512bw", "-mavx512vl", "-mprefer-vector-width=512"),
        lanes=16,
        registers=32,
    ),
    "avx2": InstructionSet(("AVX2", "FMA3"), _AVX2_FLAGS, lanes=8, registers=16),
    "neon": InstructionSet(("ASIMD",), (), lanes=4, registers=32),
    "baseline": InstructionSet((), (), lanes=4, registers=16),
}


def supports(isa: str) -> bool:
    return all(__cpu_features__.get(feature) for feature in INSTRUCTION_SETS[isa].features)


@cache
def cpu_device() -> Device:
    isa = next(name for name in INSTRUCTION_SETS if supports(name))
    details = {"machine": platform.machine(), "system": platform.system()}
    return Device(kind="cpu", model=_model_name(), isa=isa, details=details, cores=usable_cores())


def _model_name() -> str:
    info = Path("/proc/cpuinfo")
    found = re.search(r"^model name\s*: (.+)$", info.read_text(), re.MULTILINE) if info.exists() else None
    return found[1] if found else platform.processor() or platform.machine()


def usable_cores() -> int:
    """The cores that this process may run on, within its container's quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    limit = Path("/sys/fs/cgroup/cpu.max")
    if limit.exists():
        quota, period = limit.read_text().split()
        if quota != "max":
            cores = min(cores, math.ceil(int(quota) / int(period)))
    return cores

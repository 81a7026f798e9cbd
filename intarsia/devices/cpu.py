"""Describes this machine's CPU."""

from __future__ import annotations

import math
import os
import platform
import re
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from numpy._core._multiarray_umath import __cpu_features__  # type: ignore[import-not-found,unused-ignore]

from intarsia.devices.cgroups import cpu_limit
from intarsia.devices.device import Device


@dataclass(frozen=True)
class InstructionSet:
    name: str
    features: tuple[str, ...]  # as NumPy names them
    flags: tuple[str, ...]
    lanes: int  # float32 values in a vector register
    registers: int
    extensions: frozenset[str] = frozenset()  # that one device has besides, as Linux names them


_AVX2_FLAGS = ("-mavx2", "-mfma")
INSTRUCTION_SETS = {
    "avx512": InstructionSet(
        "avx512",
        ("AVX512F", "AVX512DQ", "AVX512BW", "AVX512VL"),
        (*_AVX2_FLAGS, "-mavx512f", "-mavx512dq", "-mavx512bw", "-mavx512vl", "-mprefer-vector-width=512"),
        lanes=16,
        registers=32,
    ),
    "avx2": InstructionSet("avx2", ("AVX2", "FMA3"), _AVX2_FLAGS, lanes=8, registers=16),
    "neon": InstructionSet("neon", ("ASIMD",), (), lanes=4, registers=32),
    "baseline": InstructionSet("baseline", (), (), lanes=4, registers=16),
}


def instruction_set(device: Device) -> InstructionSet:
    return replace(INSTRUCTION_SETS[device.isa], extensions=frozenset(device.details.get("extensions", "").split()))


def supports(isa: str) -> bool:
    return all(__cpu_features__.get(feature) for feature in INSTRUCTION_SETS[isa].features)


# What tells processors apart where the name does not: Arm's have none, and a cloud gives many generations one.
_IDENTITY = ("vendor_id", "cpu family", "model", "stepping", "CPU implementer", "CPU part", "CPU variant")
# Those that change how fast a kernel or a runtime is. The others come and go with microcode and Linux releases.
_EXTENSIONS = frozenset(
    {"avx_vnni", "avx512_vnni", "avx512_bf16", "avx512_fp16", "amx_bf16", "amx_int8", "f16c"}
    | {"asimddp", "asimdhp", "bf16", "i8mm", "sme", "sve", "sve2"}
)
_CACHE_SIZES = "sys/devices/system/cpu/cpu0/cache/index*/size"


@cache
def cpu_device(root: Path = Path("/")) -> Device:
    """`root` has the `proc` and `sys` to read."""
    info: dict[str, set[str]] = defaultdict(set)  # of all cores, which may be of several kinds
    with suppress(FileNotFoundError):
        for name, value in re.findall(r"^(.+?)\s*: (.+)$", (root / "proc/cpuinfo").read_text(), re.MULTILINE):
            info[name].add(value)
    processor = ", ".join(f"{name} {'+'.join(sorted(info[name]))}" for name in _IDENTITY if info[name])
    details = {
        "machine": platform.machine(),
        "system": platform.system(),
        "processor": processor,
        "extensions": " ".join(sorted(_EXTENSIONS.intersection(" ".join(info["flags"] | info["Features"]).split()))),
        "caches": " ".join(size.read_text().strip() for size in sorted(root.glob(_CACHE_SIZES))),
    }
    model = " + ".join(sorted(info["model name"])) or f"{platform.machine()} {processor}".strip()
    isa = next(name for name in INSTRUCTION_SETS if supports(name))
    return Device(kind="cpu", model=model, isa=isa, details=details, cores=usable_cores())


def usable_cores() -> int:
    """The cores that this process may run on, within its control groups' quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return math.ceil(min(cores, cpu_limit()))

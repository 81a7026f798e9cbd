"""Compiles CUDA C with NVRTC, which needs neither a driver nor a device."""

from __future__ import annotations

import hashlib
import os
import re
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Literal

from intarsia.devices.cuda import INSTALL_HINT
from intarsia.errors import IntarsiaError, UnavailableError, UnsupportedError
from intarsia.paths import create_home, home

# NVRTC's own cache would start the driver, and need not give the assembler's report again.
OPTIONS = ("--std=c++17", "--no-cache", "--ptxas-options=-v")


@dataclass(frozen=True)
class Cubin:
    code: bytes
    spilled_bytes: int  # the most that any of its functions moves from registers to memory, by the assembler's report


@cache
def _nvrtc() -> Any:
    try:
        from cuda.bindings import nvrtc

        nvrtc.nvrtcVersion()  # the library itself loads on the first call
    except (ImportError, RuntimeError) as error:
        raise UnavailableError(f"NVRTC cannot be loaded ({error}); {INSTALL_HINT}") from error
    return nvrtc


def _call(function: str, *arguments: Any) -> list[Any]:
    status, *results = getattr(_nvrtc(), function)(*arguments)
    if status:
        raise IntarsiaError(f"{function} failed with {status.name}")
    return list(results)


def nvrtc_version() -> str:
    return ".".join(map(str, _call("nvrtcVersion")))


def check_architecture(architecture: str) -> None:
    known = [f"sm_{number}" for number in _call("nvrtcGetSupportedArchs")[0]]
    if architecture not in known:
        raise UnavailableError(
            f"NVRTC {nvrtc_version()} cannot compile for {architecture}; use a GPU among {', '.join(known)}"
        )


def compile_cuda(source: str, architecture: str) -> Cubin:
    """NVRTC releases the GIL, so threads compile in parallel."""
    name = hashlib.sha256(repr((source, architecture, OPTIONS, nvrtc_version())).encode()).hexdigest()
    cached = home() / "cache" / "cuda" / name
    with suppress(FileNotFoundError):
        os.utime(cached)  # workers trim the cache by age
        spilled, _, code = cached.read_bytes().partition(b"\n")
        return Cubin(code, int(spilled))
    code, log = run_nvrtc(source, architecture)
    cubin = Cubin(code, max(map(int, re.findall(r"(\d+) bytes spill stores", log)), default=0))
    create_home(home())
    cached.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=cached.parent) as folder:
        Path(folder, name).write_bytes(b"%d\n%b" % (cubin.spilled_bytes, code))
        Path(folder, name).replace(cached)
    return cubin


def run_nvrtc(source: str, architecture: str, form: Literal["CUBIN", "PTX"] = "CUBIN") -> tuple[bytes, str]:
    """The code and the log. Denormals are kept, and division and square roots are exact, as in the reference."""
    check_architecture(architecture)
    options = [option.encode() for option in (f"--gpu-architecture={architecture}", *OPTIONS)]
    (program,) = _call("nvrtcCreateProgram", source.encode(), b"kernel.cu", 0, [], [])
    try:
        (status,) = _nvrtc().nvrtcCompileProgram(program, len(options), options)
        log = _fetch(program, "ProgramLog").rstrip(b"\0").decode(errors="replace")
        if status:
            raise UnsupportedError(f"NVRTC refused the kernel with {status.name}: {log.strip()}")
        return _fetch(program, form), log
    finally:
        _call("nvrtcDestroyProgram", program)


def _fetch(program: Any, what: str) -> bytes:
    result = bytearray(_call(f"nvrtcGet{what}Size", program)[0])
    _call(f"nvrtcGet{what}", program, result)
    return bytes(result)

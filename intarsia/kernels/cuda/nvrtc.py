"""Compiles CUDA C with NVRTC, which needs neither a driver nor a device."""

from __future__ import annotations

import hashlib
import re
import tempfile
from functools import cache
from pathlib import Path
from typing import Any, Literal

from intarsia.devices.cuda import INSTALL_HINT
from intarsia.errors import IntarsiaError, UnavailableError, UnsupportedError
from intarsia.paths import home

# NVRTC's own cache would start the driver, and need not give the assembler's report again.
_OPTIONS = ("--std=c++17", "--no-cache", "--ptxas-options=-v")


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


def compile_cuda(source: str, architecture: str) -> bytes:
    """A cubin. NVRTC releases the GIL, so threads compile in parallel."""
    return (_built(source, architecture) / "cubin").read_bytes()


def spilled_bytes(source: str, architecture: str) -> int:
    """The most that any of the file's functions moves from registers to memory, by the assembler's report."""
    log = (_built(source, architecture) / "log").read_text()
    return max(map(int, re.findall(r"(\d+) bytes spill stores", log)), default=0)


def _built(source: str, architecture: str) -> Path:
    name = hashlib.sha256(repr((source, architecture, _OPTIONS, nvrtc_version())).encode()).hexdigest()
    cached = home() / "cache" / "cuda" / name
    if not (cached / "cubin").exists():
        cubin, log = run_nvrtc(source, architecture)
        cached.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=cached) as folder:
            for file, content in (("log", log.encode()), ("cubin", cubin)):
                Path(folder, file).write_bytes(content)
                Path(folder, file).replace(cached / file)
    return cached


def run_nvrtc(source: str, architecture: str, form: Literal["CUBIN", "PTX"] = "CUBIN") -> tuple[bytes, str]:
    """The code and the log. Denormals are kept, and division and square roots are exact, as in the reference."""
    check_architecture(architecture)
    options = [option.encode() for option in (f"--gpu-architecture={architecture}", *_OPTIONS)]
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

"""Compiles CUDA C with NVRTC, which needs neither a driver nor a device."""

from __future__ import annotations

from functools import cache
from typing import Any, Literal

from intarsia.devices.cuda import INSTALL_HINT
from intarsia.errors import IntarsiaError, UnavailableError, UnsupportedError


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


def compile_cuda(source: str, architecture: str, form: Literal["CUBIN", "PTX"] = "CUBIN") -> bytes:
    """Denormals are kept, and division and square roots are exact, as in the reference."""
    check_architecture(architecture)
    options = [f"--gpu-architecture={architecture}".encode(), b"--std=c++17"]
    (program,) = _call("nvrtcCreateProgram", source.encode(), b"kernel.cu", 0, [], [])
    try:
        (status,) = _nvrtc().nvrtcCompileProgram(program, len(options), options)
        if status:
            log = _fetch(program, "ProgramLog").rstrip(b"\0").decode(errors="replace")
            raise UnsupportedError(f"NVRTC refused the kernel with {status.name}: {log.strip()}")
        return _fetch(program, form)
    finally:
        _call("nvrtcDestroyProgram", program)


def _fetch(program: Any, what: str) -> bytes:
    result = bytearray(_call(f"nvrtcGet{what}Size", program)[0])
    _call(f"nvrtcGet{what}", program, result)
    return bytes(result)

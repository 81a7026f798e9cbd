"""Describes this machine's NVIDIA GPUs. Asking starts CUDA, which a process forked afterwards cannot use."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from intarsia.devices.cpu import usable_cores
from intarsia.devices.device import Device
from intarsia.devices.nvml import management_details
from intarsia.errors import UnavailableError

INSTALL_HINT = "install Intarsia's `cuda` extra (in a clone: pip install '.[cuda]')"

REFERENCE_GPU = Device(kind="cuda", model="reference GPU", isa="sm_90", details={"multiprocessors": "132"})
"""What source is generated for when there is no card. Nothing is ever measured on it."""

_OUT_OF_MEMORY = 2  # in the runtime and in the driver alike
_INSUFFICIENT_DRIVER = 35


def import_cupy() -> Any:
    try:
        import cupy
    except ImportError as error:
        cause = "is not installed" if error.name == "cupy" else f"cannot be imported ({str(error).strip()})"
        raise UnavailableError(f"CuPy {cause}; {INSTALL_HINT}, or use --device cpu") from error
    return cupy


@contextmanager
def room_for(what: str) -> Iterator[None]:
    """A `MemoryError` is stored as an outcome of its own, and no crash. CuPy launches kernels through the driver."""
    cuda = import_cupy().cuda
    try:
        yield
    except (cuda.runtime.CUDARuntimeError, cuda.driver.CUDADriverError) as error:
        if error.status == _OUT_OF_MEMORY:
            raise MemoryError(f"the GPU has no room for {what}") from error
        raise


def current_device() -> int:
    """This thread's device. It need not be a target's index, since a worker's child sees only its own card."""
    _count_devices()
    return int(import_cupy().cuda.runtime.getDevice())


def _count_devices() -> int:
    """At least 1. Raises `UnavailableError` if there is no usable GPU."""
    runtime = import_cupy().cuda.runtime
    try:
        count: int = runtime.getDeviceCount()
    except runtime.CUDARuntimeError as error:
        if error.status == _INSUFFICIENT_DRIVER:
            raise UnavailableError(
                "no GPU can be used: the NVIDIA driver is missing, or too old for CUDA 13; "
                "install release 580 or later, or use --device cpu"
            ) from error
        raise _no_card(str(error)) from error
    if count == 0:
        raise _no_card("the driver lists none")
    return count


def _no_card(cause: str) -> UnavailableError:
    return UnavailableError(
        f"no GPU can be used ({cause}); check `nvidia-smi` and CUDA_VISIBLE_DEVICES, "
        "start a container with `--gpus all`, or use --device cpu"
    )


def cuda_devices() -> list[Device]:
    return [_describe(index) for index in range(_count_devices())]


def bus_id(index: int) -> str:
    """Names a card alike in every process and container of a host, whichever cards each of them sees."""
    return str(import_cupy().cuda.runtime.deviceGetPCIBusId(index))


def architecture_of(properties: dict[str, Any]) -> str:
    return f"sm_{properties['major']}{properties['minor']}"


def _describe(index: int) -> Device:
    runtime = import_cupy().cuda.runtime
    properties = runtime.getDeviceProperties(index)
    major, rest = divmod(runtime.driverGetVersion(), 1000)
    details = {
        "multiprocessors": str(properties["multiProcessorCount"]),
        "driver": f"CUDA {major}.{rest // 10}",
        **management_details(bus_id(index)),
    }
    model = properties["name"].decode(errors="replace")
    isa, cores = architecture_of(properties), usable_cores()  # the host's, which compile and run what is left to it
    return Device(kind="cuda", model=model, isa=isa, details=details, index=index, cores=cores)

"""What this machine has. Looking for GPUs starts CUDA, so a worker does it in its child process."""

from __future__ import annotations

from pydantic import BaseModel

from intarsia.backends.registry import BackendStatus, backend_statuses
from intarsia.devices.cpu import cpu_device
from intarsia.devices.cuda import cuda_devices
from intarsia.devices.device import Device
from intarsia.errors import UnavailableError


class Discovery(BaseModel):
    devices: list[Device]  # the CPU, then each GPU
    backends: list[list[BackendStatus]]  # for each device
    cuda_unavailable: str | None = None


def discover() -> Discovery:
    devices, reason = [cpu_device()], None
    try:
        devices += cuda_devices()
    except UnavailableError as error:
        reason = str(error)
    return Discovery(devices=devices, backends=list(map(backend_statuses, devices)), cuda_unavailable=reason)

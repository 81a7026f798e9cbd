"""Finds backends through their entry points."""

from __future__ import annotations

from importlib.metadata import entry_points

from pydantic import BaseModel

from intarsia.backends.protocol import Backend
from intarsia.devices.device import Device
from intarsia.errors import UnavailableError
from intarsia.runtime.backend_loaders import ENTRY_POINT_GROUP, installed

FALLBACK = "onnxruntime"
GENERATORS = {"cpu": "c", "cuda": "cupy"}


class BackendStatus(BaseModel):
    name: str
    version: str | None = None
    unavailable: str | None = None  # the reason


def backend_names() -> list[str]:
    return sorted(entry_points(group=ENTRY_POINT_GROUP).names)


def get_backend(name: str) -> Backend:
    backend: Backend = installed(name)
    return backend


def backend_statuses(device: Device) -> list[BackendStatus]:
    """Every installed backend, with its version on this device or the reason that it cannot run there."""
    return [_status(name, device) for name in backend_names()]


def _status(name: str, device: Device) -> BackendStatus:
    try:
        backend = get_backend(name)
        if device.kind not in backend.devices:
            raise UnavailableError(f"runs only on {' and '.join(backend.devices)} devices")
        return BackendStatus(name=name, version=backend.version(device))
    except UnavailableError as error:
        return BackendStatus(name=name, unavailable=str(error))

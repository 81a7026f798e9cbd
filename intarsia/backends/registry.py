"""Finds backends through their entry points."""

from __future__ import annotations

from functools import cache
from importlib.metadata import entry_points

from pydantic import BaseModel

from intarsia.backends.protocol import Backend
from intarsia.devices.device import Device
from intarsia.errors import UnavailableError

FALLBACK = "onnxruntime"
GENERATORS = {"cpu": "c", "cuda": "cupy"}
_GROUP = "intarsia.backends"


class BackendStatus(BaseModel):
    name: str
    version: str | None = None
    unavailable: str | None = None  # the reason


def backend_names() -> list[str]:
    return sorted(entry_points(group=_GROUP).names)


@cache
def get_backend(name: str) -> Backend:
    installed = entry_points(group=_GROUP)
    if name not in installed.names:
        raise UnavailableError(f"no backend named {name!r} is installed; there are: {', '.join(backend_names())}")
    try:
        backend: Backend = installed[name].load()()
    except Exception as error:  # a plug-in may fail in any way, and must not take the others with it
        raise UnavailableError(f"backend {name!r} failed to load: {error}") from error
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

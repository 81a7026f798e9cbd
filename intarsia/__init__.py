"""Intarsia finds the fastest way to run a tensor graph by measuring.

The names here are the public interface. They load on first use, so that importing the package is quick.
"""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from intarsia.errors import BadInputError, IntarsiaError
from intarsia.telemetry import disable_telemetry

if TYPE_CHECKING:
    from intarsia.client.client import Client
    from intarsia.client.tuning import tune
    from intarsia.runtime.inference_session import InferenceSession
    from intarsia.runtime.plan import FallbackWarning, Plan, load_plan
    from intarsia.runtime.session import CapacityError

__all__ = [
    "BadInputError",
    "CapacityError",
    "Client",
    "FallbackWarning",
    "InferenceSession",
    "IntarsiaError",
    "Plan",
    "load_plan",
    "tune",
]

_CLIENT_MODULES = {"Client": "intarsia.client.client", "tune": "intarsia.client.tuning"}
_RUNTIME_MODULES = {
    "CapacityError": "intarsia.runtime.session",
    "InferenceSession": "intarsia.runtime.inference_session",
}

disable_telemetry()


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'intarsia' has no attribute {name!r}")
    if name in _CLIENT_MODULES and find_spec("intarsia.client") is None:
        raise ImportError(
            f"intarsia.{name} needs the whole of Intarsia, and only its runtime is installed; "
            "run `pip install .` in a clone of its repository"
        )
    return getattr(import_module((_CLIENT_MODULES | _RUNTIME_MODULES).get(name, "intarsia.runtime.plan")), name)

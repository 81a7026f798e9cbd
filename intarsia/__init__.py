"""Intarsia finds the fastest way to run a tensor graph by measuring.

The names here are the public interface. They load on first use, so that importing the package is quick.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from intarsia.errors import BadInputError, IntarsiaError
from intarsia.telemetry import disable_telemetry

if TYPE_CHECKING:
    from intarsia.client.client import Client
    from intarsia.runtime.plan import FallbackWarning, Plan, load_plan

__all__ = ["BadInputError", "Client", "FallbackWarning", "IntarsiaError", "Plan", "load_plan"]

disable_telemetry()


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'intarsia' has no attribute {name!r}")
    return getattr(import_module("intarsia.client.client" if name == "Client" else "intarsia.runtime.plan"), name)

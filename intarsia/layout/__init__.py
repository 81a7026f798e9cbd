"""Where a tensor lives: its memory order, its sharding over a device mesh, and the notations for both.

The names here are public. They load on first use, since a plan needs only `order`.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from intarsia.layout.convert import Layout, parse_layout
    from intarsia.layout.syntax import InexpressibleError, NotationError

_MODULES = {"InexpressibleError": "syntax", "Layout": "convert", "NotationError": "syntax", "parse_layout": "convert"}

__all__ = ["InexpressibleError", "Layout", "NotationError", "parse_layout"]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)

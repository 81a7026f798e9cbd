"""Who may call a route. Each route says so itself, and one that does not cannot be defined."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from fastapi import APIRouter
from fastapi.routing import APIRoute

from intarsia.api.tokens import Role

Endpoint = TypeVar("Endpoint", bound=Callable[..., Any])

_ROLES: dict[Callable[..., Any], Role | None] = {}


def needs(role: Role) -> Callable[[Endpoint], Endpoint]:
    """Goes under the router's decorator."""

    def declare(endpoint: Endpoint) -> Endpoint:
        _ROLES[endpoint] = role
        return endpoint

    return declare


def public(endpoint: Endpoint) -> Endpoint:
    """For a route that gives nothing away, such as a probe."""
    _ROLES[endpoint] = None
    return endpoint


class GuardedRoute(APIRoute):
    def __init__(self, path: str, endpoint: Callable[..., Any], **options: Any) -> None:
        if endpoint not in _ROLES:
            raise TypeError(f"{path} declares no role; put @needs(Role...) or @public under its router's decorator")
        self.role = _ROLES[endpoint]
        super().__init__(path, endpoint, **options)


Router = partial(APIRouter, route_class=GuardedRoute)

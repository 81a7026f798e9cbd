"""Who may call a route. Each route says so itself, and one that does not cannot be defined."""

from __future__ import annotations

from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any, TypeVar

from anyio import BrokenResourceError
from fastapi import APIRouter, HTTPException, Request, Response
from fastapi.routing import APIRoute
from starlette.types import Receive, Scope, Send

from intarsia.api.tokens import Role
from intarsia.errors import BadInputError
from intarsia_service.bodies import bad_fields, parse_json
from intarsia_service.state import service_of

TOKEN_COOKIE = "intarsia_token"
SECURITY_SCHEMES = {"token": {"type": "http", "scheme": "bearer"}}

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
    """Checks the token before any of the body is read, which a dependency could not."""

    def __init__(self, path: str, endpoint: Callable[..., Any], **options: Any) -> None:
        if endpoint not in _ROLES:
            raise TypeError(f"{path} declares no role; put @needs(Role...) or @public under its router's decorator")
        self.role = _ROLES[endpoint]
        if self.role is not None:
            options["openapi_extra"] = {"security": [{"token": [self.role]}], **(options.get("openapi_extra") or {})}
        super().__init__(path, endpoint, **options)

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def guarded(request: Request) -> Response:
            service = service_of(request)
            if self.role is not None:
                await service.gate.admit(_secret(request), request.scope["state"].get("peer_uid"), self.role)
            if service.out_of_space.is_set():
                raise HTTPException(507, "the service's disk is full")
            self._refuse_unknown_parameters(request)
            return await handle(_BoundedRequest(request.scope, request.receive) if self.body_field else request)

        return guarded

    async def handle(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await super().handle(scope, receive, send)
        except* BrokenResourceError:
            pass  # FastAPI raises this when a client leaves an event stream while an event is on its way

    def _refuse_unknown_parameters(self, request: Request) -> None:
        """A misspelt one would be ignored without a word. A query that is a model refuses them itself."""
        declared = self.dependant.query_params
        if self.role is None or any(hasattr(each.field_info.annotation, "model_fields") for each in declared):
            return
        if unknown := sorted(request.query_params.keys() - {each.alias for each in declared}):
            raise bad_fields({"loc": ("query", name), "msg": "Extra inputs are not permitted"} for name in unknown)


Router = partial(APIRouter, route_class=GuardedRoute)


class _BoundedRequest(Request):
    async def json(self) -> Any:
        try:
            return parse_json(await self.body())
        except BadInputError as error:  # FastAPI would hide the message of any other kind
            raise HTTPException(422, str(error)) from None


def _secret(request: Request) -> str | None:
    scheme, _, secret = request.headers.get("authorization", "").partition(" ")
    return secret.strip() if scheme.lower() == "bearer" else request.cookies.get(TOKEN_COOKIE)

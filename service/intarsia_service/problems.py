"""Turns every error into an RFC 9457 problem document."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from http import HTTPStatus

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import ByteSize
from starlette.exceptions import HTTPException
from starlette.middleware.body_limit import MAX_BODY_SIZE_SCOPE_KEY
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from intarsia.api.common import InvalidField, ProblemDocument
from intarsia.errors import BadInputError
from intarsia_service.bodies import BadFieldsError, bad_fields
from intarsia_store.errors import BusyError, ConflictError, NotFoundError, StoreUnavailableError

MEDIA_TYPE = "application/problem+json"

_STATUSES: dict[type[Exception], int] = {
    NotFoundError: 404,
    ConflictError: 409,
    BadInputError: 422,
    ClientDisconnect: 400,
    StoreUnavailableError: 503,
}


def problem(
    status: int, detail: str, errors: Sequence[InvalidField] = (), headers: Mapping[str, str] | None = None
) -> Response:
    document = ProblemDocument(
        title=HTTPStatus(status).phrase, status=status, detail=_encodable(detail), errors=list(errors)
    )
    return Response(document.model_dump_json(), status, headers, MEDIA_TYPE)


def answer_errors_with_problems(app: FastAPI) -> None:
    for kind in (*_STATUSES, BusyError, HTTPException, RequestValidationError, Exception):
        app.add_exception_handler(kind, _answer)
    app.add_middleware(_TooLargeAsProblem)


class _TooLargeAsProblem:
    """Starlette answers a body over its route's limit by itself, in plain text, past any exception handler."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        replaced = False

        async def send_or_replace(message: Message) -> None:
            nonlocal replaced
            if message["type"] == "http.response.start" and message["status"] == 413:
                replaced = True
                limit = ByteSize(scope[MAX_BODY_SIZE_SCOPE_KEY]).human_readable(separator=" ").replace(".0 ", " ")
                remedy = "use external weight files" if scope["path"] == "/v1/graphs" else "split the request"
                detail = f"body: this route takes at most {limit}; {remedy}"
                await problem(413, detail)(scope, receive, send)
            elif not replaced:
                await send(message)

        await self._app(scope, receive, send_or_replace)


async def _answer(_: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return problem(error.status_code, error.detail, headers=error.headers)
    if isinstance(error, RequestValidationError):
        error = bad_fields(error.errors())
    if isinstance(error, BadFieldsError):
        return problem(422, str(error), error.fields)
    if isinstance(error, BusyError):
        return problem(429, str(error), headers={"Retry-After": "1"})
    for kind, status in _STATUSES.items():
        if isinstance(error, kind):
            return problem(status, str(error))
    return problem(500, "the service failed; its log has the details")


def _encodable(text: str) -> str:
    """A message may quote half of a surrogate pair, which UTF-8 cannot spell."""
    return text.encode(errors="replace").decode()

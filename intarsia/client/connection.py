"""How the client reaches a service: its token, its retries, and its errors.

Every request that the client makes is safe to repeat. Uploads are named by their content, a job carries an idempotency
key, and a report replaces itself.
"""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeVar

import httpx2
import tenacity
from pydantic import TypeAdapter, ValidationError

from intarsia.api.common import Page, ProblemDocument
from intarsia.errors import BadInputError, IntarsiaError

T = TypeVar("T")

_TIMEOUT = httpx2.Timeout(660, connect=10)  # a search may take ten minutes
_LONGEST_WAIT_SECONDS = 60
_BACK_OFF = tenacity.wait_exponential(multiplier=0.25, max=8) + tenacity.wait_random(0, 0.1)


class ServiceUnavailableError(IntarsiaError):
    """The service did not answer, was busy, or could not reach its own store. Trying again later may work."""

    def __init__(self, message: str, retry_after: float = 0) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class ServiceConnection:
    def __init__(self, url: str, token: str | None, retries: int) -> None:
        try:
            address = httpx2.URL(url)
        except httpx2.InvalidURL:
            address = httpx2.URL()
        if address.scheme not in ("http", "https") or not address.host:
            raise BadInputError(f"{url!r} is not a service's address; give one like http://127.0.0.1:8000")
        token = (os.environ.get("INTARSIA_TOKEN", "") if token is None else token).strip("\ufeff \t\r\n")
        if not re.fullmatch("[!-~]*", token):
            raise BadInputError("the token has a character that no token has; copy it again into INTARSIA_TOKEN")
        self._address = address.copy_with(userinfo=b"")
        self._retries = retries
        self._http = httpx2.Client(
            base_url=address,
            headers={"Authorization": f"Bearer {token}"} if token else {},
            timeout=_TIMEOUT,
            # A proxy named in the environment could not reach this machine's loopback.
            trust_env=address.host not in ("127.0.0.1", "::1", "localhost"),
        )

    def close(self) -> None:
        self._http.close()

    def retrying(self, attempt: Callable[[], T]) -> T:
        return tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(ServiceUnavailableError),
            stop=tenacity.stop_after_attempt(self._retries + 1),
            wait=_pause,
            reraise=True,
        )(attempt)

    def read(self, method: str, path: str, **options: Any) -> bytes:
        def attempt() -> bytes:
            with self.stream(method, path, **options) as response:
                return response.read()

        return self.retrying(attempt)

    def call(self, kind: type[T], method: str, path: str, **options: Any) -> T:
        return self.parse(kind, self.read(method, path, **options))

    def items(self, kind: type[Page[T]], path: str, filters: Mapping[str, Any]) -> Iterator[T]:
        """Of every page, each fetched when it is reached. A filter that is None is left out."""
        given = {name: value for name, value in filters.items() if value is not None}
        while True:
            page = self.call(kind, "GET", path, params=given)
            yield from page.items
            if page.next_cursor is None:
                return
            given["cursor"] = page.next_cursor

    def parse(self, kind: type[T], body: bytes) -> T:
        try:
            return TypeAdapter(kind).validate_json(body)
        except ValidationError as error:
            raise IntarsiaError(
                f"cannot understand the answer from {self._address}; check that it is an Intarsia of this version"
            ) from error

    @contextmanager
    def stream(self, method: str, path: str, tolerated: int = 200, **options: Any) -> Iterator[httpx2.Response]:
        """One attempt."""
        try:
            with self._http.stream(method, path, **options) as response:
                if not response.is_success and response.status_code != tolerated:
                    raise self._refusal(response)
                yield response
        except httpx2.TransportError as error:
            raise ServiceUnavailableError(
                f"cannot reach the service at {self._address} ({error}); check the address, or run `intarsia serve`"
            ) from error

    def _refusal(self, response: httpx2.Response) -> IntarsiaError:
        status, kind = response.status_code, IntarsiaError
        try:
            detail = ProblemDocument.model_validate_json(response.read()).detail
            kind = BadInputError if response.is_client_error else kind
        except ValidationError:
            detail = f"{self._address} answered {status} {response.reason_phrase} to {response.request.url.path}"
            if status in (401, 403):  # the answer to HEAD has no document
                kind, detail = BadInputError, f"{detail}; set INTARSIA_TOKEN to a token with the role submit"
        if status in (429, 502, 503, 504):
            asked = response.headers.get("Retry-After", "")
            return ServiceUnavailableError(detail, float(asked) if asked.isdecimal() else 0)
        return kind(detail)


def _pause(state: tenacity.RetryCallState) -> float:
    error = state.outcome and state.outcome.exception()
    assert isinstance(error, ServiceUnavailableError)
    return min(max(error.retry_after, _BACK_OFF(state)), _LONGEST_WAIT_SECONDS)

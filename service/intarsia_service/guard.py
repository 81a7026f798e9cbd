"""Keeps other sites' pages out of the service.

A page anywhere can make a browser send requests to loopback, and by rebinding its own name it can read the answers.
The first shows as a foreign `Origin` header, and the second as a foreign `Host`.
"""

from __future__ import annotations

from collections.abc import Collection
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from intarsia_service.listener import is_loopback
from intarsia_service.problems import problem

_PROBES = ("/healthz", "/readyz")  # an orchestrator calls these by whatever address it gave us


class SameSiteOnly:
    def __init__(self, app: ASGIApp, allowed_hosts: Collection[str] | None) -> None:
        """`allowed_hosts` are the names accepted beside loopback's. None accepts any."""
        self._app = app
        self._allowed_hosts = None if allowed_hosts is None else {host.lower() for host in allowed_hosts}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal = self._refusal(Headers(scope=scope)) if scope["path"] not in _PROBES else None
        await (self._app if refusal is None else problem(403, refusal))(scope, receive, send)

    def _refusal(self, headers: Headers) -> str | None:
        host = headers.get("host", "").lower()
        if not self._accepts(host):
            return f"Host: {host!r} is not a name of this service; use localhost, or start it with --allowed-host"
        origin = headers.get("origin")
        if origin is not None and origin.lower() not in (f"http://{host}", f"https://{host}"):
            return f"Origin: pages from {origin!r} may not call this service"
        return None

    def _accepts(self, host: str) -> bool:
        if self._allowed_hosts is None:
            return True
        try:
            name = urlsplit(f"//{host}").hostname or ""
        except ValueError:
            return False
        return is_loopback(name) or name in self._allowed_hosts

"""Reads a Redis URL once for the broker and the cache, whose libraries would each read it differently."""

from __future__ import annotations

from typing import Any
from urllib.parse import urlsplit

from redis.connection import parse_url

from intarsia.errors import BadInputError

_ADDRESS = ("host", "port", "db", "username", "password")
_TLS_OPTIONS = ("ssl_ca_certs", "ssl_ca_path", "ssl_cert_reqs", "ssl_certfile", "ssl_check_hostname", "ssl_keyfile")
SOCKET_OPTIONS = ("health_check_interval", "socket_connect_timeout", "socket_keepalive", "socket_timeout")


def redis_arguments(url: str) -> dict[str, Any]:
    """The arguments of `redis.Redis`. With `rediss://`, the certificate is checked unless the URL says otherwise."""
    try:
        given: dict[str, Any] = parse_url(url)  # type: ignore[no-untyped-call]
    except ValueError:  # its message may quote a part of the password
        raise BadInputError(
            "INTARSIA_BROKER_URL has a port or an option that is not a number; percent-encode any password in it"
        ) from None
    if "@" in (parts := urlsplit(url)).path + parts.fragment:  # the rest of a password, which messages would show
        raise BadInputError("INTARSIA_BROKER_URL has a / or a # before its @; percent-encode the password")
    tls = given.pop("connection_class", None) is not None
    if unknown := given.keys() - {*_ADDRESS, *SOCKET_OPTIONS, *(_TLS_OPTIONS if tls else ())}:
        raise BadInputError(
            f"INTARSIA_BROKER_URL cannot take the option {min(unknown)!r}; it takes {', '.join(SOCKET_OPTIONS)}, "
            f"and with rediss:// also {', '.join(_TLS_OPTIONS)}"
        )
    if not tls:
        return given
    demand = given.get("ssl_cert_reqs", "required").lower().removeprefix("cert_")  # Celery writes CERT_REQUIRED
    if demand not in ("required", "optional", "none"):
        raise BadInputError("ssl_cert_reqs in INTARSIA_BROKER_URL must be required, optional or none")
    return {"ssl_check_hostname": demand != "none", **given, "ssl": True, "ssl_cert_reqs": demand}

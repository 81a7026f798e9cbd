"""The socket that the service listens on. It is opened first, so that a port in use is reported at once."""

from __future__ import annotations

import ipaddress
import os
import socket

from intarsia.errors import BadInputError


def listen(host: str, port: int) -> socket.socket:
    """Port 0 takes any free one."""
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno and error.errno > 0 else "no such address"
        raise BadInputError(
            f"cannot listen on {host}, port {port}: {reason}; choose another --host or --port"
        ) from None


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def on_loopback(listener: socket.socket) -> bool:
    return is_loopback(listener.getsockname()[0])


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"

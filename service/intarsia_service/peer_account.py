"""Finds the account at the other end of a loopback connection. The kernel knows who opened each socket."""

from __future__ import annotations

import asyncio
import socket
import struct
from contextlib import suppress
from ipaddress import ip_address
from pathlib import Path

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

Endpoint = tuple[str, int]

_NETLINK_SOCK_DIAG, _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST = 4, 20, 1
_TCP_LISTEN = 10
_HEADER = struct.Struct("=IHH8x")  # struct nlmsghdr: length, type, flags
_REQUEST = struct.Struct("=BB2xI36s4xq")  # struct inet_diag_req_v2: family, protocol, states, endpoints, cookie
_ANSWER = struct.Struct("=xB62xII")  # struct inet_diag_msg: state, uid, inode


class PeerAwareProtocol(HttpToolsProtocol):
    """Gives each request `state.peer_uid`. A request's own `client` will not do, since a header can replace it."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        peer, ours = transport.get_extra_info("peername"), transport.get_extra_info("sockname")
        self.app_state = {"peer_uid": peer_uid(peer[:2], ours[:2]) if peer and ours else None}


def peer_uid(peer: Endpoint, ours: Endpoint) -> int | None:
    """None if no process holds the peer's socket any more."""
    # The table takes milliseconds to read, but sandboxes such as gVisor have nothing else.
    uid, inode = _ask_netlink(peer, ours) or _read_table(peer, ours) or (0, 0)
    return uid if inode else None  # the kernel lists a closed socket as root's


def _ask_netlink(peer: Endpoint, ours: Endpoint) -> tuple[int, int] | None:
    family = socket.AF_INET6 if ":" in peer[0] else socket.AF_INET
    endpoints = struct.pack("!HH16s16s", peer[1], ours[1], ip_address(peer[0]).packed, ip_address(ours[0]).packed)
    request = _REQUEST.pack(family, socket.IPPROTO_TCP, 0xFFFFFFFF, endpoints, -1)
    with suppress(OSError), socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, _NETLINK_SOCK_DIAG) as kernel:
        kernel.send(_HEADER.pack(_HEADER.size + len(request), _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST) + request)
        answer = kernel.recv(4096)
        if _HEADER.unpack_from(answer)[1] == _SOCK_DIAG_BY_FAMILY:
            state, uid, inode = _ANSWER.unpack_from(answer, _HEADER.size)
            if state != _TCP_LISTEN:  # for a connection that is gone, the kernel offers a listener on the same port
                return uid, inode
    return None


def _read_table(peer: Endpoint, ours: Endpoint) -> tuple[int, int] | None:
    table = Path("/proc/net/tcp6" if ":" in peer[0] else "/proc/net/tcp")
    wanted = [_as_listed(peer), _as_listed(ours)]
    with suppress(OSError):
        for fields in map(str.split, table.read_text().splitlines()):
            if fields[1:3] == wanted:
                return int(fields[7]), int(fields[9])
    if ":" not in peer[0]:  # some clients, such as Java's, reach an IPv4 address from an IPv6 socket
        return _read_table((f"::ffff:{peer[0]}", peer[1]), (f"::ffff:{ours[0]}", ours[1]))
    return None


def _as_listed(endpoint: Endpoint) -> str:
    words = memoryview(ip_address(endpoint[0]).packed).cast("I")
    return "".join(f"{word:08X}" for word in words) + f":{endpoint[1]:04X}"

import os
import socket

import psutil
import pytest

from intarsia_service import peer_account
from intarsia_service.listener import listen
from intarsia_service.peer_account import peer_uid
from tests.service.problems import problem_detail


@pytest.fixture(params=["_ask_netlink", "_read_table"])
def _one_source_alone(request, monkeypatch):
    monkeypatch.setattr(peer_account, request.param, lambda *_: None)


@pytest.mark.usefixtures("_one_source_alone")
def test_a_connection_has_an_owner_only_while_it_is_open():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        ours = listener.getsockname()
        with socket.create_connection(ours) as client:
            accepted, peer = listener.accept()
            assert peer_uid(peer, ours) == os.geteuid()
            assert client.getsockname() == peer
        with accepted:
            assert peer_uid(peer, ours) is None
        assert peer_uid(ours, ("127.0.0.1", 1)) is None  # a listener is nobody's connection


@pytest.mark.usefixtures("_one_source_alone")
@pytest.mark.parametrize(("host", "dialled"), [("::1", "::1"), ("127.0.0.1", "::ffff:127.0.0.1")])
def test_an_ipv6_socket_has_an_owner_too(host, dialled):
    if not any(each.address == "::1" for card in psutil.net_if_addrs().values() for each in card):
        pytest.skip("needs IPv6 on the loopback interface")
    with listen(host, 0) as listener:
        ours = listener.getsockname()[:2]
        with socket.create_connection((dialled, ours[1])):
            accepted, peer = listener.accept()
            assert peer_uid(peer[:2], ours) == os.geteuid()
        with accepted:
            assert peer_uid(peer[:2], ours) is None


def test_the_account_comes_from_the_connection_and_not_from_a_header(http, monkeypatch):
    asked = []
    monkeypatch.setattr(peer_account, "peer_uid", lambda peer, _: asked.append(peer) or os.geteuid() + 1)
    refused = http.get("/v1/jobs", headers={"X-Forwarded-For": "127.0.0.1:1"})
    assert "from every account but its own" in problem_detail(refused, 401)
    assert [port != 1 for _, port in asked] == [True]

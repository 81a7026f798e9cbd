"""The client against the real service, through a proxy that fails as networks do."""

import threading
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx2
import pytest

from intarsia import BadInputError, Client
from intarsia.api.costs import CompilerTarget, ReportedCost
from intarsia.api.tokens import Role
from intarsia.client.connection import ServiceUnavailableError
from intarsia_service.listener import listen, url_of
from intarsia_service.server import serving
from intarsia_store.queue.routing import SHARED_POOL
from intarsia_store.settings import Settings
from intarsia_store.store import open_store
from tests.dashboard.plans import succeeded_job
from tests.service.models import dense_model
from tests.store.samples import CPU


class Relay(BaseHTTPRequestHandler):
    """Each request meets the next of the server's `faults`: None, a status, "lost" or "cut"."""

    def relay(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.seen.append((self.command, self.path))
        fault = self.server.faults.pop(0) if self.server.faults else None
        if isinstance(fault, int):
            answer = httpx2.Response(fault, headers={"Retry-After": "7"})
        else:
            answer = self.server.service.request(self.command, self.path, headers=dict(self.headers), content=body)
        if fault != "lost":
            self.send_response(answer.status_code)
            for name, value in answer.headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(answer.content[: 10 if fault == "cut" else None])

    do_GET = do_HEAD = do_POST = do_PUT = relay


@pytest.fixture
def store(home):
    with open_store(Settings.embedded(home)) as opened:
        yield opened


@pytest.fixture
def proxy(store, monkeypatch):
    monkeypatch.setenv("INTARSIA_TOKEN", f"{store.tokens.create(Role.SUBMIT)[1]}\r\n")
    with ExitStack() as stack:
        listener = stack.enter_context(listen("127.0.0.1", 0))
        stack.enter_context(serving(store, SHARED_POOL, listener, require_token=True))
        server = stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Relay))
        server.service = stack.enter_context(httpx2.Client(base_url=url_of(listener), trust_env=False, timeout=120))
        server.url, server.faults, server.seen = f"http://127.0.0.1:{server.server_port}", [], []
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        stack.callback(server.shutdown)
        yield server


@pytest.fixture
def client(proxy):
    with Client(proxy.url) as opened:
        yield opened


@pytest.fixture
def pauses(monkeypatch):
    taken = []
    monkeypatch.setattr("tenacity.nap.time", type("Clock", (), {"sleep": taken.append}))
    return taken


def test_lost_answers_and_cut_transfers_repeat_nothing_and_spoil_nothing(client, proxy, store, pauses, tmp_path):
    done = succeeded_job(store)
    proxy.faults[:] = ["cut"]
    client.download_plan(done.id, tmp_path / "plan")
    assert (tmp_path / "plan").read_bytes() == b"".join(store.blobs.chunks(store.jobs.plan_digest(done.id)))

    (tmp_path / "dense.onnx").write_bytes(dense_model("batch"))
    proxy.faults[:] = [None, 502, None, "lost"]
    graph = client.upload_graph(tmp_path / "dense.onnx")
    assert [method for method, _ in proxy.seen[2:]] == ["HEAD", "PUT", "HEAD", "PUT", "HEAD", "POST"]
    assert client.graph_inputs(graph.id).dims == ["batch"]

    proxy.faults[:] = ["lost", "cut"]
    job = client.submit(graph.id)
    assert [each.id for each in client.jobs(graph_id=graph.id)] == [job.id]
    assert client.submit(graph.id).id != job.id


def test_a_busy_service_is_waited_for_and_a_refusal_is_not(client, proxy, pauses):
    proxy.faults[:] = [429, 503]
    assert client.workers() == []
    assert pauses == [7, 7]
    with pytest.raises(BadInputError, match="no job with id 'x'"):
        client.job("x")
    assert len(proxy.seen) == 4
    proxy.faults[:] = [503] * 5
    with pytest.raises(ServiceUnavailableError, match="503"):
        client.workers()

    for token, complaint in {
        "": "INTARSIA_TOKEN",
        "mistyped": "unknown or revoked",
        "two words": "copy it again",
    }.items():
        with pytest.raises(BadInputError, match=complaint), Client(proxy.url, token) as other:
            other.workers()
    with pytest.raises(BadInputError, match="INTARSIA_TOKEN"), Client(proxy.url, "") as other:
        other.upload_blob(__file__)


def test_look_ups_and_reports_are_batched_and_keep_their_order(client, proxy, monkeypatch):
    monkeypatch.setattr("intarsia.client.client.MAX_LOOKUP_KEYS", 2)
    keys = [f"{number:064x}" for number in range(4)]
    costs = [ReportedCost(key=key, cost_us=number) for number, key in enumerate(keys[:3])]
    assert client.report_costs("mine", CompilerTarget(device=CPU, backend_version="1"), costs) == 3
    found = client.lookup_costs([*reversed(keys), keys[1]])
    assert [each and each.cost_us for each in found] == [None, 2, 1, 0, 1]
    assert [path for _, path in proxy.seen] == ["/v1/costs"] * 2 + ["/v1/costs/lookup"] * 2
    assert len(list(client.costs(backend="mine", limit=2, op=None))) == 3

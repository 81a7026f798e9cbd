import json
import re
from dataclasses import replace

import httpx2
import pytest

from intarsia.jobs import Outcome
from intarsia.limits import MAX_JSON_BYTES, MAX_LOOKUP_KEYS
from intarsia_service.listener import listen, url_of
from intarsia_service.server import serving
from intarsia_store.queue.routing import SHARED_POOL
from intarsia_store.settings import Settings
from intarsia_store.store import open_store
from tests.service.problems import problem_detail
from tests.store.samples import CPU, CPU_OFFER, measurement


def test_a_lookup_answers_in_the_order_asked(http, client, store):
    rows = [measurement("a", "1", cost_us=9), measurement("a", "2", cost_us=4), measurement("b", outcome=Outcome.HUNG)]
    store.costs.record(rows, "job", "graph")
    results = http.post("/v1/costs/lookup", json={"keys": ["b", "a", "absent"]}).json()["results"]
    assert [result and result["cost_us"] for result in results] == [None, 4, None]
    assert [cost.outcome for cost in client.costs(key="b")] == ["hung"]


def test_a_lookup_is_limited_and_the_client_splits_it(http, client, store):
    store.costs.record([measurement("last")], "job", "graph")
    keys = ["absent"] * MAX_LOOKUP_KEYS + ["last"]
    assert problem_detail(http.post("/v1/costs/lookup", json={"keys": keys}), 422).startswith("keys: ")
    for body in (b" " * (MAX_JSON_BYTES + 1), iter([b" " * MAX_JSON_BYTES, b" "])):  # its length declared, and not
        response = http.post("/v1/costs/lookup", content=body, headers={"Content-Type": "application/json"})
        assert "at most 16 MiB" in problem_detail(response, 413)
    assert [cost is not None for cost in client.lookup_costs(keys)] == [False] * MAX_LOOKUP_KEYS + [True]


@pytest.mark.parametrize("route", ["jobs", "costs", "costs.csv", "layouts", "specs"])
def test_an_unknown_filter_is_refused(http, route):
    assert problem_detail(http.get(f"/v1/{route}?status=failed"), 422).startswith("status: ")


def test_only_live_workers_of_this_service_are_listed(client, store):
    for worker, pool in [("live", SHARED_POOL), ("retired", SHARED_POOL), ("private", "other")]:
        store.workers.announce(worker, pool, CPU_OFFER)
    store.workers.retire("retired")
    assert [(worker.id, worker.device) for worker in client.workers()] == [("live", CPU)]


def test_the_service_is_alive_but_not_ready_without_its_broker(home, redis_server):
    with (
        open_store(replace(Settings.embedded(home), broker_url=redis_server.url)) as store,
        listen("127.0.0.1", 0) as listener,
        serving(store, SHARED_POOL, listener),
        httpx2.Client(base_url=url_of(listener), trust_env=False, timeout=120) as http,
    ):
        assert http.get("/readyz").status_code == 200
        redis_server.stop()
        assert "broker" in problem_detail(http.get("/readyz"), 503)
        assert http.get("/healthz").status_code == 200


def test_other_sites_are_refused(http, url):
    for host in ("localhost:8000", "[::1]:8000", "tuner.example"):
        assert http.get("/v1/jobs", headers={"Host": host, "Origin": f"http://{host}"}).status_code == 200
    for host in ("rebound.example", "127.0.0.1.rebound.example", "[", ""):
        assert problem_detail(http.get("/v1/jobs", headers={"Host": host}), 403).startswith("Host: ")
    for origin in ("https://other.example", "null", "http://127.0.0.1:1"):
        assert problem_detail(http.post("/v1/graphs", headers={"Origin": origin}), 403).startswith("Origin: ")


def test_the_openapi_document_defines_whatever_it_refers_to(http):
    document = http.get("/openapi.json").json()
    referred = set(re.findall('"[$]ref": "(.*?)"', json.dumps(document)))
    assert "#/components/schemas/ProblemDocument" in referred
    assert referred <= {f"#/components/schemas/{name}" for name in document["components"]["schemas"]}


@pytest.mark.parametrize("body", [b"{", b"[]", b'{"keys": ["\\ud800"], "\\ud800": 1}', b"\xff"])
def test_a_malformed_body_is_the_clients_problem(http, body):
    response = http.post("/v1/costs/lookup", content=body, headers={"Content-Type": "application/json"})
    assert response.is_client_error
    problem_detail(response, response.status_code)


def test_a_fault_of_ours_is_a_problem_document_that_gives_nothing_away(http, store, monkeypatch):
    monkeypatch.setattr(store.jobs, "find", None)
    assert "NoneType" not in problem_detail(http.get("/v1/jobs"), 500)

import re

import httpx2
import pytest
from fastapi.routing import iter_route_contexts

from intarsia.api.tokens import Role
from intarsia_service import server
from intarsia_service.access import TOKEN_COOKIE, GuardedRoute, Router
from intarsia_service.app import create_app
from intarsia_service.listener import listen, url_of
from intarsia_store.queue.routing import SHARED_POOL
from tests.service.problems import problem_detail

# Written out, so that opening a route to more people takes a change here. Every other route needs `submit`.
PUBLIC = {"GET /", "GET /assets/{name}", "GET /healthz", "GET /readyz", "POST /session", "DELETE /session"}
ADMIN = {"DELETE /v1/costs", "POST /v1/prune"}
READ = {
    "GET /metrics",
    "GET /v1/costs",
    "GET /v1/costs.csv",
    "GET /v1/costs/predictions",
    "GET /v1/costs/targets",
    "POST /v1/costs/lookup",
    "GET /v1/graphs/{graph_id}/latencies",
    "GET /v1/jobs",
    "GET /v1/jobs/{job_id}",
    "GET /v1/jobs/{job_id}/candidates",
    "GET /v1/jobs/{job_id}/comparison/{other_id}",
    "GET /v1/jobs/{job_id}/drawing",
    "GET /v1/jobs/{job_id}/events",
    "GET /v1/jobs/{job_id}/graph",
    "GET /v1/jobs/{job_id}/partitions/{place}",
    "GET /v1/layouts",
    "POST /v1/layouts/convert",
    "GET /v1/queues",
    "GET /v1/specs",
    "GET /v1/specs/schema",
    "GET /v1/workers",
}


@pytest.fixture(scope="module")
def routes():
    return [route for route in iter_route_contexts(create_app(None).routes) if route.path != "/openapi.json"]


@pytest.fixture
def url(store):
    with listen("127.0.0.1", 0) as listener, server.serving(store, SHARED_POOL, listener, require_token=True):
        yield url_of(listener)


def bearer(secret):
    return {"Authorization": f"Bearer {secret}"}


def test_every_route_with_no_token_and_with_each_role(http, store, routes):
    callers = {"nobody": {}, "stranger": bearer("intarsia_" + "0" * 64)}
    callers |= {role: bearer(store.tokens.create(role)[1]) for role in Role}
    names = {f"{method} {route.path_format}" for route in routes for method in route.methods}
    assert names >= PUBLIC | READ | ADMIN
    found, expected = {}, {}
    for name in names:
        method, path = re.sub("{.*?}", "0", name).split()
        statuses = [http.request(method, path, headers=headers).status_code for headers in callers.values()]
        found[name] = ["in" if status < 500 and status not in (401, 403) else status for status in statuses]
        refusals = [] if name in PUBLIC else [401, 401] + [403] * (0 if name in READ else 2 if name in ADMIN else 1)
        expected[name] = refusals + ["in"] * (len(callers) - len(refusals))
    assert found == expected


def test_every_route_is_guarded_and_bounds_its_body(routes):
    assert [route.path for route in routes if not isinstance(route.original_route, GuardedRoute)] == []
    with_bodies = [route for route in routes if route.body_field or "requestBody" in (route.openapi_extra or {})]
    assert [route.path for route in with_bodies if route.max_body_size is None] == []
    with pytest.raises(TypeError, match="declares no role"):
        Router().get("/forgotten")(lambda: None)


def test_a_token_is_stored_hashed_and_refused_once_revoked(http, store, home):
    token, secret = store.tokens.create(Role.READ)
    assert http.get("/v1/jobs", headers=bearer(secret)).status_code == 200
    assert http.get("/v1/jobs", headers={"Cookie": f"{TOKEN_COOKIE}={secret}"}).status_code == 200
    assert not any(secret[9:].encode() in file.read_bytes() for file in home.glob("intarsia.sqlite*"))
    assert http.get("/v1/jobs", headers=bearer(token.id)).status_code == 401
    store.tokens.revoke(token.id)
    refused = http.get("/v1/jobs", headers=bearer(secret))
    assert ("revoked" in problem_detail(refused, 401), refused.headers["www-authenticate"]) == (True, "Bearer")


def test_each_token_has_its_own_rate(http, store):
    first, second = (bearer(store.tokens.create(Role.READ, requests_per_minute=1)[1]) for _ in range(2))
    responses = [http.get("/v1/jobs", headers=headers) for headers in (first, first, second)]
    assert [response.status_code for response in responses] == [200, 429, 200]
    assert 1 <= int(responses[1].headers["retry-after"]) <= 60


def test_any_address_but_loopback_requires_a_token(store, monkeypatch):
    monkeypatch.setattr(server, "on_loopback", lambda _: False)
    with (
        listen("127.0.0.1", 0) as listener,
        server.serving(store, SHARED_POOL, listener),
        httpx2.Client(base_url=url_of(listener), headers={"Host": "tuner.example"}, trust_env=False) as http,
    ):
        assert "needs a token" in problem_detail(http.get("/v1/jobs"), 401)
        headers = bearer(store.tokens.create(Role.ADMIN)[1])
        assert http.get("/v1/jobs", headers=headers).status_code == 200
        assert http.get("/v1/jobs", headers=headers | {"Origin": "https://other.example"}).status_code == 403

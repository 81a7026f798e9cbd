"""Costs by a graph's nodes, from real jobs and from a compiler's reports."""

import httpx2
import pytest

from tests.compilers.test_rest import TARGET, candidates, spec, upload
from tests.support.graphs import model_of, saved, weights
from tests.support.jobs import tune_remotely


@pytest.fixture
def api(service):
    with httpx2.Client(base_url=f"{service.url}/v1", timeout=120) as client:
        yield client


def look_up(api, **body):
    answer = api.post("/costs/lookup", json=body).raise_for_status().json()
    return list(zip(answer["results"], answer["reasons"], strict=True))


def test_what_a_job_measured_is_found_only_for_its_device_and_version(api, service, tmp_path):
    text = "g (float[n,13] x) => (float[n,17] y) { t = Transpose(w)  [dense] p = MatMul(x, t)  [act] y = Relu(p) }"
    model = saved(model_of(text, w=weights(17, 13)), tmp_path, external=True)
    options = {
        "backends": ["c", "onnxruntime"],
        "pins": {"dense": "c", "act": "onnxruntime"},
        "dims": {"n": 3},
        "threads": 1,
    }
    job = tune_remotely(service, model, tmp_path / "plan", **options)
    (worker,) = api.get("/workers").json()["items"]
    versions = {backend["name"]: backend["version"] for backend in worker["backends"]}
    asked = {"graph_id": job.graph_id, "nodes": ["dense"], "dims": {"n": 3}}
    asked |= {"device": worker["device"], "backend": "c", "backend_version": versions["c"]}

    ((found, reason),) = look_up(api, **asked)
    assert (found["exact"], found["source"], found["job_id"], reason) == (True, "measured", job.id, None)
    assert api.post("/costs/lookup", json={"keys": [found["key"]]}).json()["results"][0]["cost_us"] == found["cost_us"]

    whole = {"nodes": [["dense", "act"]], "backend": "onnxruntime", "backend_version": versions["onnxruntime"]}
    assert look_up(api, **asked | whole)[0][0]["ops"] == "MatMul+Relu"

    ((near, _),) = look_up(api, **asked | {"dims": {"n": 4}, "nearest": True})
    assert (near["exact"], near["shapes"]) == (False, [[3, 13], [13, 17], [3, 17]])

    for change, named in (
        ({"backend_version": "0.1"}, f"only for backend version {versions['c']!r}"),
        ({"device": TARGET["device"]}, f"only for another device, {worker['device']['model']}"),
    ):
        ((missing, reason),) = look_up(api, **asked | change, nearest=True)
        assert (missing, named in reason) == (None, True), reason


def test_a_compilers_own_costs_and_their_nearest_shapes(api):
    graph = upload(api, model_of("g (float[n,m] x) => (float[n,m] y) { [neg] a = Neg(x)  [abs] y = Abs(a) }"))
    for n, m in ((8, 8), (64, 64), (4, 1024)):
        (item,) = candidates(api, graph, spec("Abs(Neg(_))", name="shaped"), dims={"n": n, "m": m})
        cost = {"key": item["cost_key"], "ops": item["ops"], "shapes": item["shapes"], "cost_us": n}
        api.post("/costs", json={"backend": "shaped", **TARGET, "costs": [cost]}).raise_for_status()

    def answers(n, m, **fields):
        asked = {"graph_id": graph, "backend": "shaped", "nodes": [["abs", "neg"], "neg"], "dims": {"n": n, "m": m}}
        return [found and (found["cost_us"], found["exact"]) for found, _ in look_up(api, **asked, **TARGET, **fields)]

    assert answers(64, 64, nearest=True) == [(64, True), None]
    assert answers(5, 819) == [None, None]
    assert [answers(*sizes, nearest=True)[0] for sizes in ((5, 819), (63, 65), (1, 1))] == [
        (4, False),
        (64, False),
        (8, False),
    ]
    asked = {"graph_id": graph, "backend": "shaped", "nodes": ["nag"], "dims": {"n": 1, "m": 1}, **TARGET}
    assert "nearest valid name is 'neg'" in api.post("/costs/lookup", json=asked).json()["detail"]

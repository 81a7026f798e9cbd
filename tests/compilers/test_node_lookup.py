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
    assert (near["exact"], near["source"], near["shapes"]) == (False, "modelled", [[4, 13], [13, 17], [4, 17]])

    for change, named in (
        ({"backend_version": "0.1"}, f"only for backend version {versions['c']!r}"),
        ({"device": TARGET["device"]}, f"only for another device, {worker['device']['model']}"),
    ):
        ((missing, reason),) = look_up(api, **asked | change, nearest=True)
        assert (missing, named in reason) == (None, True), reason


@pytest.mark.parametrize("described_by", [["features"], ["ops", "shapes"]])
def test_a_miss_is_modelled_from_a_compilers_own_costs(api, described_by):
    backend = f"by-{described_by[0]}"
    text = "g (float[n,256] x) => (float[n,256] y) { [dense] a = MatMul(x, w)  [soft] y = Softmax(a) }"
    graph = upload(api, model_of(text, w=weights(256, 256)))
    for n in (4, 16, 48, 128):
        (item,) = candidates(api, graph, spec("MatMul(_, _)", name=backend), dims={"n": n})
        cost = {"key": item["cost_key"], "cost_us": 10 + 3 * n, **{name: item[name] for name in described_by}}
        api.post("/costs", json={"backend": backend, **TARGET, "costs": [cost]}).raise_for_status()

    def answers(n, **fields):
        asked = {"graph_id": graph, "backend": backend, "nodes": ["dense", "soft"], "dims": {"n": n}}
        return [found and (found["cost_us"], found["source"]) for found, _ in look_up(api, **asked, **TARGET, **fields)]

    assert answers(16, predict=True) == [(58, "reported"), None]
    assert answers(32) == [None, None]
    for n in (32, 64, 512):
        assert answers(n, predict=True) == [(pytest.approx(10 + 3 * n, rel=0.1), "modelled"), None]
    asked = {"graph_id": graph, "backend": backend, "nodes": ["sofr"], "dims": {"n": 1}, **TARGET}
    assert "nearest valid name is 'soft'" in api.post("/costs/lookup", json=asked).json()["detail"]

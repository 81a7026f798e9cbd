"""A compiler with kernels of its own, over REST alone."""

import hashlib
import json
import re
import subprocess
import sys
import uuid
from pathlib import Path

import httpx2
import numpy as np
import onnx
import onnxruntime
import pytest

from intarsia import Client
from intarsia.rules import spec_schema
from tests.support.graphs import model_of, saved, small_cnn, weights
from tests.support.jobs import tune_remotely

ROOT = Path(__file__).parents[2]
TARGET = {
    "device": {"kind": "cpu", "model": "Example", "isa": "avx2", "details": {"l2": "1M"}},
    "backend_version": "2.0",
}


def spec(*patterns, name="mine", **fields):
    subs = [{"rule": "pattern", "pattern": pattern} for pattern in patterns]
    return {"name": name, "costs": "reported", "rule": {"rule": "union", "subs": subs}, **fields}


@pytest.fixture
def api(service):
    with httpx2.Client(base_url=f"{service.url}/v1", timeout=60) as client:
        yield client


def upload(api, model):
    return api.post("/graphs", content=model.SerializeToString()).raise_for_status().json()["id"]


def candidates(api, graph, given, **fields):
    return (
        api.post(f"/graphs/{graph}/candidates", json={"spec": given, **TARGET, **fields})
        .raise_for_status()
        .json()["items"]
    )


def test_the_example_times_each_key_once(service, tmp_path):
    command = [sys.executable, ROOT / "examples/compiler_round_trip.py", service.url, saved(small_cnn(), tmp_path)]
    first, second = (json.loads(subprocess.run(command, capture_output=True, check=True).stdout) for _ in range(2))
    assert (first.pop("reported"), second.pop("reported")) == (20, 0)
    assert first == second
    places = {node: part["spec"] for part in first["partitions"] for node in part["nodes"]}
    assert (len(places), set(places.values())) == (9, {"host", "npu"})
    assert {(each["source"], each["target"]) for each in first["transfers"]} == {("host", "npu"), ("npu", "host")}


def test_the_published_vectors(api):
    block = re.search(r"```text\n(.*?)```", (ROOT / "docs/compilers.md").read_text(), re.DOTALL)[1]
    vectors = [pair.split() for pair in block.split("\n\n")]
    assert [hashlib.sha256(text.encode()).hexdigest() for text, _ in vectors] == [digest for _, digest in vectors]
    text = "g (float[2,4] x) => (float[6] y) { p = MatMul(x, w)  r = LeakyRelu <alpha=0.5> (p)  y = Reshape(r, flat) }"
    graph = upload(api, model_of(text, w=weights(4, 3), flat=[6]))
    found = candidates(api, graph, spec("LeakyRelu(MatMul(_, const))", "Reshape(_, const)"))
    assert [item["cost_key"] for item in found] == [vectors[2][1], vectors[4][1]]


def test_a_graph_with_no_weights_and_a_custom_op(api, tmp_path):
    text = """<ir_version: 10, opset_import: ["" : 21, "acme" : 1]>
    g (float[n,4] x) => (float[n,3] y) <float[n,3] f> {
        [dense] p = MatMul(x, w)  [fancy] f = acme.Fancy(p)  y = Relu(f) }"""
    content = saved(model_of(text, w=weights(4, 3)), tmp_path, external=True).read_bytes()
    digest = hashlib.sha256(content).hexdigest()
    api.put(f"/blobs/{digest}", content=content).raise_for_status()
    graph = api.post("/graphs", json={"model": digest, "weights_omitted": True}).raise_for_status().json()["id"]
    assert api.post("/graphs", json={"model": digest}).status_code == 422

    mine = spec("*(...)", "acme.Fancy(MatMul(_, const))")
    unbound = api.post(f"/graphs/{graph}/candidates", json={"spec": mine, **TARGET})
    assert "dimension 'n'" in unbound.json()["detail"]
    found, larger = (candidates(api, graph, mine, dims={"n": n}) for n in (2, 5))
    assert not {item["cost_key"] for item in found} & {item["cost_key"] for item in larger}

    region = onnx.load_from_string(
        api.post(f"/graphs/{graph}/region", json={"nodes": ["dense", "fancy"], "dims": {"n": 2}}).content
    )
    onnx.checker.check_model(region)
    shapes = {
        v.name: [d.dim_value for d in v.type.tensor_type.shape.dim] for v in (*region.graph.input, *region.graph.output)
    }
    assert shapes == {"x": [2, 4], "w": [4, 3], "f": [2, 3]}

    def solve(fused_cost):
        costs = [{"key": item["cost_key"], "cost_us": fused_cost if len(item["nodes"]) > 1 else 10} for item in found]
        api.post("/costs", json={"backend": "mine", **TARGET, "costs": costs}).raise_for_status()
        return api.post("/solve", json={"graph_id": graph, "candidates": found}).raise_for_status().json()["total_cost"]

    assert (solve(12), solve(25)) == (22, 30)
    short = api.post("/solve", json={"graph_id": graph, "candidates": found[:1]}).json()
    assert (short["total_cost"], short["uncovered"]) == (None, ["fancy", "Relu#2"])


def test_keys_see_external_scalars_function_bodies_and_sizes_that_inference_loses(api, service, tmp_path):
    def last_key(model, **fields):
        with Client(service.url) as client:
            graph = client.upload_graph(saved(model, tmp_path / uuid.uuid4().hex, external=True)).id
        return candidates(api, graph, spec("*(...)"), **fields)[-1]["cost_key"]

    power = "g (float[2] x) => (float[2] y) { y = Pow(x, e) }"
    call = """<ir_version: 10, opset_import: ["" : 21, "l" : 1]> g (float[2] x) => (float[2] y) { y = l.F(x) }
    <domain: "l", opset_import: ["" : 21]> F (a) => (b) { b = OP(a) }"""
    lost = "g (float[n] x) => (float[] y) { s = Shape(x)  t = Div(s, one)  r = Reshape(x, t)  y = Relu(r) }"
    keys = [last_key(model_of(power, e=np.float32(e))) for e in (2, 0.5)]
    keys += [last_key(model_of(call.replace("OP", op))) for op in ("Neg", "Erf")]
    keys += [last_key(model_of(lost, one=[1]), dims={"n": n}) for n in (8, 512)]
    assert len(set(keys)) == 6


def test_work_on_shapes_that_inference_loses_shares_no_key(api):
    header = '<ir_version: 7, opset_import: ["" : 13]>'
    products = f"""{header} g (float[4096,8] a, float[8,4096] b) => (float[] y, float[] z) {{
        s = Shape(a)  t = Shape(b)  p = Reshape(a, s)  q = Reshape(b, t)  y = MatMul(p, q)  z = MatMul(q, p) }}"""
    joined = f"""{header} g (float[64] x) => (float[] y) {{
        s = Concat <axis=0> (rows, rest)  p = Reshape(x, s)  y = Softmax(p) }}"""
    models = [model_of(products), *(model_of(joined, rows=[rows], rest=[-1]) for rows in (1, 64))]
    mine = spec("MatMul(_, _)", "Softmax(_)")
    assert len({item["cost_key"] for model in models for item in candidates(api, upload(api, model), mine)}) == 4


def test_the_folded_graph_has_every_shape_and_needs_no_weights(api, service, tmp_path):
    text = """<ir_version: 7, opset_import: ["" : 11]> g (float[n,16] x) => (float[] y) {
        s = Shape(x)  r = Reshape(x, s)  t = Transpose(w)  [dense] y = MatMul(r, t) }"""
    file = tmp_path / "model.onnx"
    onnx.save(model_of(text, w=weights(24, 16)), file, save_as_external_data=True)
    with Client(service.url) as client:
        graph = api.post("/graphs", json={"model": client.upload_blob(file), "weights_omitted": True}).json()["id"]
    view = {"dims": {"n": 5}, "folded": True}
    found = candidates(api, graph, spec("*(...)"), **view)
    assert [(item["ops"], item["inputs"]) for item in found] == [("Reshape", ["x"]), ("MatMul", ["r"])]
    assert (found[1]["shapes"], found[1]["features"]["flops"]) == ([[5, 16], [16, 24], [5, 24]], 2 * 5 * 16 * 24)
    region = api.post(f"/graphs/{graph}/region", json={"nodes": ["dense"], **view}).content
    assert [value.shape for value in onnxruntime.InferenceSession(region).get_inputs()] == [[5, 16], [16, 24]]

    offers = [item | {"cost": 1} for item in found] + [found[1] | {"id": "far", "cost": 0, "layout": "npu"}]
    moves = [{"source": a, "target": b, "cost_per_byte": 0.001} for a, b in (("default", "npu"), ("npu", "default"))]
    solved = api.post("/solve", json={"graph_id": graph, "candidates": offers, "conversions": moves, **view}).json()
    assert (solved["total_cost"], [each["tensor"] for each in solved["conversions"]]) == (
        pytest.approx(1.8),
        ["r", "y"],
    )


def test_a_compiler_names_its_device_and_reports_what_it_cannot_run(api):
    graph = upload(api, model_of("g (float[7] x) => (float[7] y) { [erf] y = Erf(x) }"))
    npu = {"device": {"kind": "npu", "model": "Refusing"}, "backend_version": "1"}
    (item,) = candidates(api, graph, spec("Erf(_)", device="npu"), **npu)

    def report(**cost):
        return api.post("/costs", json={"backend": "mine", **npu, "costs": [{"key": item["cost_key"], **cost}]})

    assert [report(**cost).status_code for cost in ({}, {"cost_us": 1, "unsupported": "no"})] == [422, 422]
    report(cost_us=3).raise_for_status()
    report(unsupported='no "erf" | yet').raise_for_status()
    keys = {"keys": [item["cost_key"]]}
    assert api.post("/costs/lookup", json=keys).json()["results"] == [{"cost_us": None, "source": "reported"}]
    (row,) = api.get("/costs", params={"device": "npu", "key": item["cost_key"]}).json()["items"]
    assert (row["outcome"], row["detail"]) == ("unsupported", 'no "erf" | yet')
    assert api.post("/solve", json={"graph_id": graph, "candidates": [item]}).json()["uncovered"] == ["erf"]


def test_no_route_ignores_a_field_that_it_does_not_know(api, service):
    document = httpx2.get(f"{service.url}/openapi.json").json()
    schemas = document["components"]["schemas"]
    pending = [each.get("requestBody") for path in document["paths"].values() for each in path.values()]
    seen, lenient = set(), []
    while pending:
        value = pending.pop()
        if isinstance(value, dict):
            names = {value.get("$ref", "").rpartition("/")[2]} - seen - {""}
            seen |= names
            lenient += (
                [value["title"]]
                if "title" in value and value.get("type") == "object" and "additionalProperties" not in value
                else []
            )
            pending += [*value.values(), *(schemas[name] for name in names)]
        elif isinstance(value, list):
            pending += value
    assert ("Device" in seen, lenient) == (True, [])
    stray = {"graph_id": "g", "candidates": [{"id": "a", "spec": "s", "nodes": ["n"], "layuots": {}}]}
    for response, field in (
        (api.post("/solve", json=stray), "candidates.0.layuots"),
        (api.get("/workers", params={"pool": "x"}), "pool"),
    ):
        assert (response.status_code, [each["field"] for each in response.json()["errors"]]) == (422, [field])


def test_a_region_runs(api):
    graph = upload(api, model_of("g (float[2,3] x) => (float[6] y) { a = Neg(x)  [flat] y = Reshape(a, s) }", s=[6]))
    region = api.post(f"/graphs/{graph}/region", json={"nodes": ["flat"]}).content
    assert onnxruntime.InferenceSession(region).run(None, {"a": np.ones((2, 3), np.float32)})[0].shape == (6,)
    assert (
        "nearest valid name is 'flat'" in api.post(f"/graphs/{graph}/region", json={"nodes": ["falt"]}).json()["detail"]
    )


def test_no_job_uses_a_reported_cost(api, service, tmp_path):
    model = saved(model_of("g (float[5,11] x) => (float[5,11] y) { y = Softsign(x) }"), tmp_path)
    (honest,) = tune_remotely(service, model, tmp_path / "plan", backends=["c"]).partitions
    api.post(
        "/costs", json={"backend": "c", **TARGET, "costs": [{"key": honest.cost_key, "cost_us": 0}]}
    ).raise_for_status()
    rows = api.get("/costs", params={"key": honest.cost_key}).json()["items"]
    assert sorted(row["source"] for row in rows) == ["measured", "reported"]
    assert api.post("/costs/lookup", json={"keys": [honest.cost_key]}).json()["results"][0]["source"] == "measured"
    (again,) = tune_remotely(service, model, tmp_path / "plan", backends=["c"], tolerance=1e-3).partitions
    assert (again.cost_key, again.alone_us) == (honest.cost_key, honest.alone_us)


def test_specs_are_stored_by_name_and_version(api):
    first, second = spec("Relu(_)", name="stored"), spec("Neg(_)", name="stored")
    assert [api.post("/specs", json=each).json()["version"] for each in (first, first, second)] == [1, 1, 2]
    assert [item["version"] for item in api.get("/specs", params={"name": "stored"}).json()["items"]] == [2, 1]
    graph = upload(api, model_of("g (float[2] x) => (float[2] y) { a = Relu(x)  y = Neg(a) }"))
    assert [candidates(api, graph, name)[0]["ops"] for name in ("stored@1", "stored")] == ["Relu", "Neg"]
    assert api.get("/specs/schema").json() == spec_schema()
    for response, message in (
        (api.post("/specs", json=spec("Rleu(_)")), "'Relu'"),
        (api.post("/jobs", json={"graph_id": graph, "specs": ["stored@3"]}), "specs[0]: there is no spec"),
        (api.post("/jobs", json={"graph_id": graph, "specs": ["stored"]}), "whose costs are reported"),
    ):
        assert (response.status_code, message in response.json()["detail"]) == (422, True), response.text

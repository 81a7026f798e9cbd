"""Pins, exclusions and specs steer a job, and its explanation says what they did."""

import json

import pytest

import intarsia
from intarsia.frontend.importer import import_model
from intarsia.graph.session import evaluate
from intarsia.jobs.explanation import Explanation
from intarsia.measure.compare import worst_difference
from intarsia.tuning.cost_store import MemoryStore
from tests.cli.commands import error_of
from tests.cli.commands import intarsia as command
from tests.support.graphs import model_of, random_feeds, saved, weights
from tests.support.jobs import tune_locally

TEXT = """g (float[4,16] x) => (float[4,16] y) {
    ["a/dense"] p = MatMul(x, w)  ["a/act"] r = Relu(p)  ["b/dense"] q = MatMul(r, w)  ["b/act"] t = Tanh(q)
    ["sum[0]"] y = Atan(t) }"""


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return saved(model_of(TEXT, w=weights(16, 16)), tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="module")
def tune(model):
    memory, graph = MemoryStore(), import_model(model, {})

    def run(**options):
        finish = tune_locally(model, model.parent, memory, **options)
        feeds = random_feeds(graph)
        assert worst_difference(intarsia.load_plan(finish.plan).run(feeds), evaluate(graph, feeds)).error < 1e-5
        owners = {node: part.backend for part in finish.result.partitions for node in part.nodes}
        return owners, finish.result, Explanation.model_validate_json(finish.explanation.read_text())

    return run


def test_pins_by_name_glob_and_op(tune):
    owners, result, explanation = tune(pins={"a/*": "openvino", "op:Tanh": "c", "sum[0]": "onnxruntime"})
    del owners["b/dense"]
    assert owners == {"a/dense": "openvino", "a/act": "openvino", "b/act": "c", "sum[0]": "onnxruntime"}
    assert result.baselines["onnxruntime"] is not None
    assert any("onnxruntime could not be the plan: a pin gives" in note for note in result.notes)
    (partition,) = explanation.about("a/dense")
    refused = [rival for rival in partition.rivals if rival.backend == "c"]
    assert refused
    assert all(rival.outcome == "refused" and "a pin gives 'a/" in rival.reason for rival in refused)


def test_an_exclusion_makes_room_for_the_fallback(tune):
    owners = tune(backends=["c"], excludes={"op:MatMul": ["c"]})[0]
    assert [node for node, backend in owners.items() if backend == "c"] == ["a/act", "b/act"]
    owners = tune(backends=["openvino"], excludes={"b/act": ["openvino"]})[0]
    assert [node for node, backend in owners.items() if backend != "openvino"] == ["b/act", "sum[0]"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"pins": {"a/*": "c", "op:Relu": "openvino"}}, "'a/act' cannot be pinned to both c and openvino"),
        ({"pins": {"b/*": "c"}, "excludes": {"op:MatMul": ["c"]}}, "'b/dense' cannot be both pinned to c and excluded"),
        ({"pins": {"MatMul": "c"}}, "write op:MatMul"),
        ({"pins": {"a/dens": "c"}}, "nearest valid name is 'a/dense'"),
        ({"pins": {"a/act": "openvino"}, "backends": ["c"]}, "'a/act' cannot be pinned to 'openvino'"),
        ({"pins": {"op:Atan": "c"}}, r"no backend is left for 'sum\[0\]' \(c: no generated kernel for Atan"),
        ({"excludes": {"a/act": ["see"]}}, "no backend 'see'"),
    ],
)
def test_conflicts_name_their_nodes(tune, options, message):
    with pytest.raises(intarsia.BadInputError, match=message):
        tune(**options)


def test_a_spec_replaces_its_backend_s_rule(tune):
    layer = {"rule": "pattern", "name": "layer", "pattern": "Relu?(MatMul(_, const)) | Tanh(MatMul(Relu(_), const))"}
    specs = [{"name": "mine", "backend": "c", "validate": {"max_nodes": 2}, "rule": layer}]
    specs.append({"name": "card", "backend": "cupy", "device": "cuda", "rule": layer})
    owners, result, explanation = tune(backends=["c"], specs=specs)
    assert [part.rule_name for part in result.partitions if part.backend == "c"] == ["mine.layer"] * 2
    assert owners["b/act"] == "onnxruntime"
    assert "The spec 'card' is for cuda, and was not used." in result.notes
    assert "it has 3 nodes, and max_nodes is 2" in [rival.reason for rival in explanation.about("b/act")[0].rivals]


def test_a_call_to_a_local_function_is_pinned_by_its_name(tmp_path):
    text = """<ir_version: 10, opset_import: ["" : 21, "local" : 1]>
    g (float[2] x) => (float[2] y) { [A] a = local.F(x)  [B] y = local.F(a) }
    <domain: "local", opset_import: ["" : 21]> F (p) => (r) { q = Neg(p)  r = Exp(q) }"""
    result = tune_locally(saved(model_of(text), tmp_path), tmp_path, backends=["c"], pins={"A": "onnxruntime"}).result
    assert [node for part in result.partitions if part.backend == "c" for node in part.nodes] == ["B/Neg#0", "B/Exp#1"]


def test_pins_that_a_spec_cannot_cover_name_what_is_left(tune):
    subs = [{"rule": "pattern", "pattern": text} for text in ("Relu(MatMul(_, _))", "MatMul(Relu(_), _)")]
    with pytest.raises(intarsia.BadInputError, match=r"no backend is left for '[ab]/dense'"):
        tune(specs=[{"name": "c", "rule": {"rule": "union", "subs": subs}}], pins={"a/*": "c", "b/dense": "c"})


def test_the_commands(model, service, tmp_path):
    spec = tmp_path / "spec.yaml"
    spec.write_bytes("name: c\r\n\r\nrule:\r\n  rule: by_kind\r\n".encode("utf-8-sig"))
    options = ["--server", service.url, "--spec", spec, "--pin", "op:MatMul=c", "--exclude", "b/act=c", "--fresh"]
    job = json.loads(command("tune", model, *options, "-o", tmp_path / "plan", "--json", check=True).stdout)
    (partition,) = json.loads(command("explain", job["id"], "a/act", "--server", service.url, "--json").stdout)
    timed = [rival for rival in partition["rivals"] if rival["margin_us"] is not None and rival["nodes"]]
    raced = {rival["backend"]: rival["cost_us"] for rival in partition["rivals"] if not rival["nodes"]}
    assert raced == job["baselines"]
    assert {rival["backend"] for rival in timed} >= {"onnxruntime", "openvino"} - {partition["backend"]}
    assert [rival["cost_us"] - rival["margin_us"] for rival in timed] == pytest.approx(
        [partition["alone_us"]] * len(timed)
    )

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("INTARSIA_HOME", str(service.home))
        text = command("explain", job["id"], "b/act", check=True).stdout
        assert "refused: c.Tanh" in text
        assert "an exclusion keeps 'b/act' from c" in text
        assert "nearest valid name" in error_of(command("explain", job["id"], "b/atc"), 2)
    assert "both c and openvino" in error_of(command("tune", model, "--pin", "a/act=c", "--pin", "a/act=openvino"), 2)

"""Estimates for devices that are not here, whose costs follow a known law."""

import json
import os
from functools import partial

import httpx2
import numpy as np
import onnx
import pytest

from intarsia import Client
from intarsia.api.costs import CompilerTarget, ReportedCost
from intarsia.api.estimates import EstimateOptions
from intarsia.devices.device import Device, Target
from intarsia.errors import BadInputError
from intarsia.estimating.estimator import estimate
from intarsia.frontend.model import read_sized_model
from intarsia.frontend.weightless import files_beside, write_without_weights
from intarsia.jobs import JobOptions
from intarsia.measure.features import features_of
from intarsia.tuning.planner import Planner
from intarsia.tuning.workload import Workload
from intarsia_store.devices import store_device
from intarsia_store.settings import Settings
from intarsia_store.store import open_store
from tests.cli.commands import error_of, intarsia
from tests.store.samples import measurement
from tests.support.graphs import model_of, saved, weights
from tests.support.jobs import tune_remotely

ABSENT = Device(kind="cpu", model="Absent Neoverse", isa="neon")
NPU = CompilerTarget(device=Device(kind="npu", model="Planned NPU"), backend_version="1")
SPEC = {"name": "planned", "costs": "reported", "rule": {"rule": "pattern", "pattern": "*(...)"}}


def mlp(width=256):
    text = """g (float[n,256] x) => (float[n,256] y) {
        [up] a = MatMul(x, u)  [act] b = Relu(a)  [down] y = MatMul(b, d) }"""
    return model_of(text, u=weights(256, width), d=weights(width, 256))


def law(features):
    return 2 + features.get("flops", 0) / 30_000 + features["output_bytes"] / 8000


def first_cover(file, n):
    """The rows that a job on the absent device would begin with."""
    workload = Workload(
        read_sized_model(file, {"n": n}, [], (), None),
        Target(device=ABSENT, threads=4),
        versions={"c": "1", "onnxruntime": ""},
    )
    (cover,) = workload.open(Planner).first_covers
    described = [(step.key, features_of(*workload.region(step.implementation))) for step in cover.steps]
    facts = {"device_fingerprint": ABSENT.fingerprint, "threads": 4}
    return [measurement(key, cost_us=law(features), features=features, **facts) for key, features in described]


@pytest.fixture
def store(home, tmp_path):
    with open_store(Settings.embedded(home)) as opened:
        with opened.database.write() as connection:
            store_device(connection, ABSENT)
        for width in (128, 384, 1024):
            for n in (8, 32, 200):
                opened.costs.record(first_cover(saved(mlp(width), tmp_path / "seen"), n), f"job {width}", "graph")
        yield opened


def estimated(store, file, verdicts=(), **options):
    return estimate(file, [], EstimateOptions(**options), store.costs, lambda _: verdicts)


def test_a_new_model_is_estimated_at_each_size(store, tmp_path):
    file = saved(mlp(512), tmp_path)
    found = estimated(store, file, dims={"n": [32, 64, 512]})
    assert (found.device, found.threads, found.latency_us) == (ABSENT, 4, found.sizes[0].latency_us)
    for size in found.sizes:
        truth = sum(row.cost_us for row in first_cover(file, size.dims["n"]))
        assert size.low_us < size.latency_us == pytest.approx(truth, rel=0.05)
        assert (truth < size.high_us < 2 * truth, size.exact_share, size.source) == (True, 0, "modelled")
        assert sorted(node for step in size.cover for node in step.nodes) == ["act", "down", "up"]
    ranged = estimated(store, file, dims={"n": "1..512"}).sizes
    assert len(ranged) > 1 and [size.latency_us for size in ranged] == sorted(size.latency_us for size in ranged)


def test_exact_costs_are_used_as_they_arrive_and_forgotten_when_withdrawn(store, tmp_path):
    file = saved(mlp(512), tmp_path)
    rows, again = first_cover(file, 64), partial(estimated, store, file, dims={"n": 64})
    modelled = again()
    store.costs.record([rows[0].model_copy(update={"cost_us": 1000})], "job", "graph")
    partly = again()
    assert [step.source for step in partly.cover] == ["measured", "modelled"]
    assert partly.exact_share == pytest.approx(1000 / partly.latency_us)
    store.costs.record(rows[1:], "job", "graph")
    exact = again()
    assert (exact.latency_us, exact.exact_share) == (pytest.approx(1000 + rows[1].cost_us, abs=0.01), pytest.approx(1))
    assert exact.high_us / exact.low_us < modelled.high_us / modelled.low_us
    store.costs.withdraw(ABSENT.fingerprint)
    assert (again().latency_us, "no costs for any device" in again().reason) == (None, True)


def test_with_too_little_data_there_is_a_reason_and_no_number(store, tmp_path):
    text = "g (float[1,8,32,32] x) => (float[] y) { y = Conv(x, w) }"
    convolution, file = saved(model_of(text, w=weights(16, 8, 3, 3)), tmp_path / "conv"), saved(mlp(), tmp_path)
    for found, words in (
        (estimated(store, convolution), "convolution kernels in backend 'c'"),
        (estimated(store, file, dims={"n": 8}, threads=2), "2 thread(s); there are some for 4"),
        (estimated(store, file, dims={"n": 8}, device="cuda"), "some for cpu Absent Neoverse"),
        (estimated(store, file, dims={"n": 8}, precision="bf16"), "precision bf16"),
    ):
        assert (found.latency_us, found.low_us, found.high_us, found.cover) == (None, None, None, [])
        assert words in found.reason


def test_the_command_needs_no_weights(store, tmp_path):
    file = tmp_path / "mlp.onnx"
    onnx.save(mlp(512), file, save_as_external_data=True, location="weights")
    expected = estimated(store, file, dims={"n": 64}).latency_us
    os.remove(tmp_path / "weights")
    found = json.loads(intarsia("estimate", file, "--dim", "n=64", "--device-model", "neoverse", "--json").stdout)
    assert found["latency_us"] == pytest.approx(expected)
    assert "too little data" in error_of(intarsia("estimate", file, "--dim", "n=64", "--device", "npu"), 1)


def test_position_ids_may_be_missing_too_but_not_a_shape(store, tmp_path):
    text = """g (float[8,256] x) => (float[] y) {
        p = Gather(table, positions)  s = Add(x, p)  a = MatMul(s, u)  y = Reshape(a, shape) }"""

    def estimated_without(name):
        constants = {"positions": np.arange(8), "shape": np.array([4, -1]), "table": weights(64, 256)}
        model, file = model_of(text, u=weights(256, 512), **constants), tmp_path / "model.onnx"
        for tensor in (each for each in model.graph.initializer if each.name == name):
            onnx.external_data_helper.set_external_data(tensor, "missing", 0, len(tensor.raw_data))
            tensor.ClearField("raw_data")
        return estimated(store, write_without_weights(model, files_beside(file), tmp_path)).latency_us

    assert estimated_without("positions") == estimated_without(None) > 0
    with pytest.raises(BadInputError, match="the value of 'shape'"):
        estimated_without("shape")


@pytest.mark.parametrize("odd", [{"cost_us": 1e9}, {"cost_us": 0}, {"gauge_us": 1e-300}, {"gauge_us": 1e30}])
def test_one_spoiled_cost_hardly_moves_an_estimate_or_its_interval(store, tmp_path, odd):
    file, row = saved(mlp(512), tmp_path), first_cover(saved(mlp(300), tmp_path / "odd"), 16)[0]
    before, rows = estimated(store, file, dims={"n": 64}), first_cover(saved(mlp(200), tmp_path / "gauged"), 16)
    rows = [each.model_copy(update={"features": each.features | {"gauge_us": 100}}) for each in rows]
    rows.append(row.model_copy(update=odd if "cost_us" in odd else {"features": row.features | odd}))
    store.costs.record(rows, "job 384", "graph")
    after = estimated(store, file, dims={"n": 64})
    assert after.latency_us == pytest.approx(before.latency_us, rel=0.15)
    assert after.high_us / after.low_us < 2.5


def test_a_race_is_the_estimate_of_its_own_model_and_scales_those_of_others(service, store, tmp_path):
    file = saved(model_of("g (float[9,23] x) => (float[] y) { y = MatMul(x, w) }", w=weights(23, 31)), tmp_path)
    job = tune_remotely(service, file, tmp_path / "plan", backends=["c"], threads=1)
    with Client(service.url) as client:
        found = client.estimate(
            client.upload_structure(file).id, JobOptions(backends=["c"], threads=1, device_model=job.device.model)
        )
    assert (found.latency_us, found.source, found.exact_share) == (job.latency_us, "measured", 1)
    assert [step.cost_key for step in found.cover] == [part.cost_key for part in job.partitions]

    with open_store(Settings.embedded(service.home)) as served:
        verdict = served.verdicts.newest(job.device.fingerprint)[0]
    verdict["first_cover"] |= {"identity": "another", "threads": 4, "total_us": 1000}
    verdict["timing"]["median_us"] = 1300
    other = saved(mlp(512), tmp_path / "other")
    plain, scaled = (estimated(store, other, each, dims={"n": 64}).latency_us for each in ([], [verdict]))
    assert scaled == pytest.approx(1.3 * plain)


def test_a_mesh_is_planned_for_a_device_that_only_has_reported_costs(service, tmp_path):
    with Client(service.url) as client:
        for width, n in ((128, 16), (512, 64), (2048, 32), (1024, 256)):
            graph = client.upload_structure(saved(mlp(width), tmp_path)).id
            listed = client.candidates(graph, SPEC, NPU, {"n": n}, folded=True)
            costs = [ReportedCost(key=c.cost_key, cost_us=law(c.features), features=c.features) for c in listed]
            client.report_costs("planned", NPU, costs)

        def planned(**options):
            options = {"device": "npu", "device_model": "Planned", "dims": {"n": 256}, **options}
            return client.estimate(graph, EstimateOptions(**options))

        alone = planned(specs=[SPEC])
        assert (alone.latency_us, alone.exact_share) == (pytest.approx(sum(c.cost_us for c in costs)), pytest.approx(1))
        assert {step.source for step in alone.cover} == {"reported"}
        links = {"x": {"latency_us": 1, "gigabytes_per_second": 100}}
        sharded = planned(mesh="x=4", links=links, memory_limit=1 << 20)
        assert sharded.latency_us == pytest.approx(alone.latency_us / 4, rel=0.15)
        assert (sharded.sharding.placements["u"], sharded.sharding.placements["d"]) == ("S[1]", "S[0]")
        assert sharded.sharding.communication_us > 0
        with pytest.raises(BadInputError, match="--link x="):
            planned(mesh="x=4")

        (predictions,) = client.cost_predictions(NPU.device.fingerprint)
        assert (len(predictions.points), predictions.median_error < 0.1) == (12, True)
        assert any(point.predicted_us != point.cost_us for point in predictions.points)
    refused = httpx2.post(f"{service.url}/v1/estimate", json={"graph_id": graph, "dim": {}})
    assert (refused.status_code, refused.json()["errors"][0]["field"]) == (422, "dim")

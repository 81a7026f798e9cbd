"""The examples and the listing commands, as users run them, against a real service and worker."""

import csv
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import intarsia
from intarsia.api.compilers import SolveCandidate, SolveRequest
from intarsia.api.costs import CompilerTarget
from intarsia.api.layouts import LayoutRequest
from tests.cli.commands import error_of
from tests.cli.commands import intarsia as command
from tests.packaging.checkout import ROOT
from tests.support.graphs import model_of, weights
from tests.support.programs import path_with

WEIGHTS = weights(320, 352)  # dear enough that a job also times the two nodes apart


def dense(folder, rows):
    text = f"g (float[{rows},320] x) => (float[{rows},352] y) {{ h = MatMul(x, w)  y = Relu(h) }}"
    onnx.save(model_of(text, w=WEIGHTS), folder / f"dense & {rows}.onnx")
    return folder / f"dense & {rows}.onnx"


def example(name, *arguments, **environment):
    program = [sys.executable] if name.endswith(".py") else []
    if name.endswith("curl.sh"):
        environment["PATH"] = path_with("curl")
    line = [*program, ROOT / "examples" / name, *arguments]
    return subprocess.run(line, capture_output=True, text=True, env=os.environ | environment)


def output_of(result):
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def tuned(service, tmp_path_factory):
    folder = tmp_path_factory.mktemp("curl")
    return folder, json.loads(output_of(example("job_with_curl.sh", service.url, dense(folder, 48), folder / "plan")))


def test_curl_alone_gets_a_plan_that_runs(service, tuned):
    folder, job = tuned
    x = weights(48, 320)
    np.testing.assert_allclose(intarsia.load_plan(folder / "plan").run({"x": x})["y"], (x @ WEIGHTS).clip(0), atol=1e-5)
    assert job["graph_name"] == "dense & 48.onnx"
    assert "not an ONNX model" in error_of(example("job_with_curl.sh", service.url, __file__, folder / "no"), 1)


@pytest.mark.parametrize(("rows", "basis"), [(48, "measured"), (56, "nearest shapes")])
def test_the_fusion_pass_consults_stored_costs(service, tuned, rows, basis):
    (decision,) = json.loads(output_of(example("fusion_pass.py", service.url, dense(tuned[0], rows))))
    assert (decision["nodes"], decision["basis"]) == (["MatMul#0", "Relu#1"], basis), decision
    assert decision["fuse"] == (decision["fused_us"] <= decision["apart_us"])


def test_the_client_reads_all_that_a_job_leaves(service, tuned):
    job_id, graph_id = tuned[1]["id"], tuned[1]["graph_id"]
    with intarsia.Client(service.url) as client:
        assert client.graph(graph_id).name == "dense & 48.onnx"
        assert [node.op for node in client.plan_graph(job_id).nodes] == ["MatMul", "Relu"]
        assert [point.job_id for point in client.latencies(graph_id)] == [job_id]
        assert client.compare(job_id, job_id).moves == []
        assert "c" in {target.backend for target in client.cost_targets()}
        assert all(queue.jobs for queue in client.queues())
        with pytest.raises(intarsia.BadInputError, match="there is no partition 9"):
            client.kernel_source(job_id, 9)

        assert client.prune(0, dry_run=True).jobs > 0 == client.prune(1, dry_run=True).jobs
        layout = LayoutRequest(notation="relax-placement", text="S[1]", shape=[4, 8], mesh="x=2")
        assert client.convert_layout(layout).slices == [[(0, 4), (0, 4)], [(0, 4), (4, 8)]]

        spec = client.add_spec(
            {"name": "singles", "costs": "reported", "rule": {"rule": "pattern", "pattern": "*(...)"}}
        )
        assert list(client.specs(name="singles")) == [spec]
        target = CompilerTarget(device=client.workers()[0].device, backend_version="1")
        candidates = client.candidates(graph_id, "singles", target)
        assert len(onnx.load_from_string(client.region(graph_id, candidates[0].nodes)).graph.node) == 1
        priced = [SolveCandidate(**dict(each), cost=2) for each in candidates]
        assert client.solve(SolveRequest(graph_id=graph_id, candidates=priced)).total_cost == 4


def test_jobs_and_costs_are_listed_from_a_service_or_its_database(service, tuned, monkeypatch):
    job = tuned[1]
    monkeypatch.setenv("INTARSIA_HOME", str(service.home))
    assert job["id"] in output_of(command("jobs", "--model", "DENSE & 48"))
    listed = json.loads(output_of(command("jobs", "--model", "& 48", "--json", "--server", service.url)))
    assert [each["id"] for each in listed] == [job["id"]]

    query = ["costs", "--op", "Relu", "--shape", "48x352", "--backend", "c", "--limit", 0]
    rows = list(csv.DictReader(output_of(command(*query, "--csv")).splitlines()))
    assert rows and {(row["backend"], "Relu" in row["ops"]) for row in rows} == {("c", True)}
    assert "MatMul+Relu" in output_of(command(*query, "--server", service.url))
    assert "--shape is 'wide'" in error_of(command("costs", "--shape", "wide"), 2)


def test_a_pytorch_model_is_exported_tuned_and_run(service):
    torch = Path(sys.prefix, "torch")  # `make test` keeps it apart, since its pins clash with the GPU libraries'
    if not torch.is_dir():
        pytest.skip("needs PyTorch, which `make test` installs")
    path = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(torch)]))
    assert "matches PyTorch" in output_of(example("pytorch_model.py", service.url, PYTHONPATH=path))

"""A real Celery worker, on both brokers."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from intarsia.api.graphs import GraphManifest
from intarsia.jobs import JobOptions
from intarsia_store.costs import CostQuery
from intarsia_store.routing import SHARED_POOL
from intarsia_store.sweep import sweep
from tests.store.samples import make_overdue
from tests.store.waiting import PATIENCE_SECONDS, has_ended, wait_until

only_on_servers = pytest.mark.parametrize("settings", ["postgresql+redis"], indirect=True)
only_embedded = pytest.mark.parametrize("settings", ["sqlite"], indirect=True)


class Fleet:
    def __init__(self, store, folder):
        self.store = store
        self.gate = folder / "gate"
        self.workers = []
        self._folder = folder

    def start_worker(self):
        # The worker must not be led astray by another program's Celery settings.
        environment = os.environ | self.store.settings.as_environment() | {"CELERY_BROKER_URL": "memory://"}
        command = [sys.executable, "-m", "tests.worker.scripted"]
        self.workers.append(subprocess.Popen(command, cwd=Path(__file__).parents[2], env=environment))
        return self.workers[-1]

    def blob(self, text):
        (file := self._folder / "blob").write_text(text)
        return self.store.blobs.add(file)

    def submit(self, options=None, **script):
        weights = {location: self.blob(f"bytes of {location}") for location in script.get("weights", [])}
        graph = self.store.graphs.add(GraphManifest(model=self.blob(json.dumps(script)), weights=weights), size=1)
        return self.store.jobs.submit(graph.id, options or JobOptions(), SHARED_POOL, None).id

    def submit_and_hold(self):
        """Returns the job, and the child that is now in the middle of its second batch."""
        job_id = self.submit(gate=str(self.gate))
        pid_file = self.gate.with_suffix(".pid")
        self._wait_until(pid_file.exists, "the second batch to start")
        return job_id, int(pid_file.read_text())

    def ended(self, job_id):
        self._wait_until(lambda: self.store.jobs.get(job_id).state.ended, "the job to end")
        return self.store.jobs.get(job_id)

    def plan(self, job_id):
        return json.loads(b"".join(self.store.blobs.chunks(self.store.jobs.plan_digest(job_id))))

    def outcomes(self, job_id):
        return [cost.outcome for cost in reversed(self.store.costs.find(CostQuery(job_id=job_id)).items)]

    def _wait_until(self, condition, what):
        wait_until(lambda: condition() or self.workers[-1].poll() is not None, what)
        assert condition(), "the worker exited"


@pytest.fixture
def fleet(store, tmp_path):
    fleet = Fleet(store, tmp_path)
    yield fleet
    for worker in fleet.workers:
        worker.kill()
        worker.wait()


def test_a_job_keeps_its_files_until_it_ends_and_a_small_child_serves_the_next(fleet):
    fleet.start_worker()
    job = fleet.ended(fleet.submit(JobOptions(inputs=fleet.blob("arrays")), weights=["deep/er/w.bin", "model.onnx"]))
    assert (job.state, job.measured) == ("succeeded", 3)
    plan = fleet.plan(job.id)
    assert plan["weights"] == {"deep/er/w.bin": "bytes of deep/er/w.bin", "model.onnx": "bytes of model.onnx"}
    assert plan["inputs"] == "arrays"
    (child,) = set(plan["children"])
    wait_until(lambda: not Path(plan["folder"]).exists(), "the job to be tidied away")
    assert fleet.plan(fleet.ended(fleet.submit()).id)["children"] == [child, child]


@only_embedded
def test_the_worker_outlives_every_kind_of_failure(fleet):
    fleet.start_worker()
    refused = fleet.ended(fleet.submit(fail="input"))
    assert (refused.state, refused.error, refused.bad_input) == ("failed", "pass --dim n=1", True)

    broken = fleet.ended(fleet.submit(fail="bug"))
    assert (broken.state, broken.bad_input) == ("failed", False)
    assert "internal error (KeyError: 'oops')" in broken.error

    misnamed = fleet.ended(fleet.submit(JobOptions(backends=["tvm"])))
    assert misnamed.bad_input
    assert "no backend named 'tvm'" in misnamed.error

    crashed = fleet.ended(fleet.submit(crash=True))
    assert (crashed.state, fleet.outcomes(crashed.id)) == ("succeeded", ["ok", "crashed", "ok"])


@only_embedded
def test_cancelling_interrupts_the_child_and_keeps_what_was_measured(fleet):
    fleet.start_worker()
    job_id, child = fleet.submit_and_hold()
    fleet.store.jobs.cancel(job_id)
    wait_until(lambda: has_ended(child), "the child to be killed")
    assert fleet.ended(fleet.submit()).state == "succeeded"
    assert (fleet.ended(job_id).state, fleet.outcomes(job_id)) == ("cancelled", ["ok"])


@only_embedded
def test_a_stopped_worker_hands_its_task_to_the_next(fleet, home):
    worker = fleet.start_worker()
    job_id, child = fleet.submit_and_hold()
    worker.terminate()
    assert worker.wait(PATIENCE_SECONDS) == 0
    assert has_ended(child)
    assert fleet.store.workers.live(SHARED_POOL) == []
    assert list((home / "scratch").iterdir()) == []

    fleet.gate.touch()
    fleet.start_worker()
    assert fleet.ended(job_id).state == "succeeded"  # with no sweep
    assert fleet.outcomes(job_id) == ["ok"] * 3


def test_a_killed_worker_takes_its_child_with_it_and_the_sweep_recovers_the_job(fleet):
    worker = fleet.start_worker()
    job_id, child = fleet.submit_and_hold()
    worker.kill()
    wait_until(lambda: has_ended(child), "the child to die with its worker")

    fleet.gate.touch()
    make_overdue(fleet.store)
    sweep(fleet.store.database, fleet.store.broker, SHARED_POOL)
    fleet.start_worker()
    assert fleet.ended(job_id).state == "succeeded"
    assert fleet.outcomes(job_id) == ["ok"] * 3


@only_on_servers
def test_a_worker_still_listens_after_redis_was_down_when_its_task_ended(fleet, redis_server):
    fleet.start_worker()
    job_id, _ = fleet.submit_and_hold()
    redis_server.stop()
    fleet.gate.touch()
    wait_until(lambda: len(fleet.outcomes(job_id)) >= 2, "the held batch to end")
    redis_server.start()
    assert fleet.ended(fleet.submit()).state == "succeeded"
    make_overdue(fleet.store)
    sweep(fleet.store.database, fleet.store.broker, SHARED_POOL)
    assert fleet.ended(job_id).state == "succeeded"

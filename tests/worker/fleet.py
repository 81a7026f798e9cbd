"""Starts scripted workers, and follows their jobs."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import redis

from intarsia.api.graphs import GraphManifest
from intarsia.jobs import JobOptions
from intarsia_store.costs import CostQuery
from intarsia_store.queue.routing import SHARED_POOL
from intarsia_store.queue.sweep import sweep
from tests.store.waiting import wait_until

only_on_servers = pytest.mark.parametrize("settings", ["postgresql+redis"], indirect=True)
only_embedded = pytest.mark.parametrize("settings", ["sqlite"], indirect=True)


class Fleet:
    def __init__(self, store, folder):
        self.store = store
        self.gate = folder / "gate"
        self.workers = []
        self._folder = folder

    def start_worker(self, **settings):
        # The worker must not be led astray by another program's Celery settings.
        environment = os.environ | self.store.settings.as_environment() | {"CELERY_BROKER_URL": "memory://"} | settings
        command = [sys.executable, "-m", "tests.worker.scripted"]
        self.workers.append(subprocess.Popen(command, cwd=Path(__file__).parents[2], env=environment))
        return self.workers[-1]

    def wait_until_listening(self):
        """A worker that has just started takes what is waiting before it turns to the broker."""
        with redis.Redis.from_url(self.store.settings.broker_url) as client:
            self.wait_until(lambda: any(each["cmd"] == "brpop" for each in client.client_list()), "a listener")

    def blob(self, text):
        (file := self._folder / "blob").write_text(text)
        return self.store.blobs.add(file)

    def submit(self, options=None, **script):
        weights = {location: self.blob(f"bytes of {location}") for location in script.get("weights", [])}
        graph = self.store.graphs.add(GraphManifest(model=self.blob(json.dumps(script)), weights=weights), size=1)
        return self.store.jobs.submit(graph.id, options or JobOptions(), SHARED_POOL, None).id

    def submit_and_hold(self, **script):
        """Returns the job, and the child that is now in the middle of its second key."""
        job_id = self.submit(gate=str(self.gate), **script)
        pid_file = self.gate.with_suffix(".pid")
        self.wait_until(pid_file.exists, "the second key to start")
        return job_id, int(pid_file.read_text())

    def ended(self, job_id):
        self.wait_until(lambda: self.store.jobs.get(job_id).state.ended, "the job to end")
        return self.store.jobs.get(job_id)

    def sweep(self):
        sweep(self.store.database, self.store.broker, SHARED_POOL)

    def plan(self, job_id):
        return json.loads(b"".join(self.store.blobs.chunks(self.store.jobs.plan_digest(job_id))))

    def outcomes(self, job_id):
        return [cost.outcome for cost in reversed(self.store.costs.find(CostQuery(job_id=job_id)).items)]

    def wait_until(self, condition, what):
        wait_until(lambda: condition() or self.workers[-1].poll() is not None, what)
        assert self.workers[-1].poll() is None, "the worker exited"

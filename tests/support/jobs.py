"""Runs jobs: through a service, or in this process with the costs in memory."""

import hashlib
import uuid
from collections import defaultdict
from pathlib import Path

from intarsia import Client
from intarsia.devices.cpu import cpu_device
from intarsia.jobs import JobOptions
from intarsia.tuning.contract import Finish, JobFiles
from intarsia.tuning.tasks import run_task


class Memory:
    """What outlives a job."""

    def __init__(self):
        self.rows = defaultdict(list)
        self.verdicts = {}


class LocalContext:
    def __init__(self, model, scratch, options, memory, inputs=None):
        self.job_id = uuid.uuid4().hex
        self.graph_id = hashlib.sha256(Path(model).read_bytes()).hexdigest()
        self.options = options
        self.device = cpu_device()
        self.files = JobFiles(Path(model), inputs, Path(scratch) / self.job_id)
        self.files.scratch.mkdir(parents=True)
        self.state = {}
        self.measuring_seconds = self.working_seconds = 0.0
        self.memory = memory
        self.recorded = set()

    def call(self, function, *arguments, timeout):
        return function(*arguments)

    def costs(self, keys):
        return {key: self.memory.rows[key] for key in keys if key in self.memory.rows}

    def winners(self, family):
        timed = ([row for row in rows if row.family == family and row.cost_us] for rows in self.memory.rows.values())
        return [min(rows, key=lambda row: row.cost_us) for rows in timed if rows]

    def reserve(self, key):
        pass

    def record(self, measurements):
        for row in measurements:
            self.memory.rows[row.key].append(row)
            self.recorded.add(row.key)

    def measured_keys(self):
        return self.recorded

    def verdict(self, key):
        return self.memory.verdicts.get(key)

    def report(self, progress):
        pass


def run_job(context):
    outcome = run_task("prepare", {}, context)
    while not isinstance(outcome, Finish):
        context.state = outcome.state
        context.memory.verdicts.update([outcome.verdict] if outcome.verdict else [])
        for batch in outcome.batches:
            run_task("measure", batch, context)
        outcome = run_task(outcome.then, {}, context)
    if outcome.verdict:
        context.memory.verdicts[outcome.verdict[0]] = outcome.verdict[1]
    return outcome


def tune_locally(model, scratch, memory=None, inputs=None, **options):
    return run_job(LocalContext(model, scratch, JobOptions(**options), memory or Memory(), inputs))


def tune_remotely(service, model, plan, **options):
    with Client(service.url) as client:
        job = client.wait(client.submit(client.upload_graph(model).id, JobOptions(**options)).id)
        assert job.state == "succeeded", job.error
        client.download_plan(job.id, plan)
        return job

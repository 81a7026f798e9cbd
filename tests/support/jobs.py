"""Runs jobs: through a service, or in this process with the costs in memory."""

import hashlib
from pathlib import Path
from tempfile import mkdtemp

from intarsia import Client
from intarsia.devices.cpu import cpu_device
from intarsia.jobs import JobOptions
from intarsia.tasks.driver import first_request, tune_in_process
from intarsia.tuning.cost_store import MemoryStore
from intarsia.tuning.records import JobFiles
from intarsia.tuning.request import WorkloadCache


def job_files(model, scratch, inputs=None):
    return JobFiles(
        Path(model), inputs if isinstance(inputs, list) else [inputs] * bool(inputs), Path(mkdtemp(dir=scratch))
    )


def workload_of(model, scratch, device=None, inputs=None, **options):
    request = first_request(job_files(model, scratch, inputs), JobOptions(**options), device or cpu_device())
    return WorkloadCache()(request)


def tune_locally(model, scratch, memory=None, inputs=None, **options):
    store = (memory or MemoryStore()).for_job(hashlib.sha256(Path(model).read_bytes()).hexdigest())
    return tune_in_process(job_files(model, scratch, inputs), JobOptions(**options), cpu_device(), store)


def tune_remotely(service, model, plan, **options):
    with Client(service.url) as client:
        job = client.wait(client.submit(client.upload_graph(model).id, JobOptions(**options)).id)
        assert job.state == "succeeded", job.error
        client.download_plan(job.id, plan)
        return job

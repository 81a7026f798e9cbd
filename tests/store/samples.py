"""Values for the store, and ways to move its clock."""

from pathlib import Path

from sqlalchemy import update

from intarsia.api.graphs import GraphManifest
from intarsia.api.workers import DeviceOffer, WorkerBackend
from intarsia.devices.device import Device
from intarsia.jobs import JobOptions, JobResult, Measurement, Outcome, PartitionReport, TensorLayout
from intarsia.tasks.contract import Finish
from intarsia_store.queue.routing import SHARED_POOL, profile_of, queue_name
from intarsia_store.tables.fleet import jobs, reservations, tasks

CPU = Device(kind="cpu", model="Test CPU", isa="avx2")
OTHER_CPU = Device(kind="cpu", model="Other CPU", isa="avx512")
GPU = Device(kind="cuda", model="Test GPU", isa="sm_90")

CPU_OFFER = DeviceOffer(
    device=CPU,
    backends=[
        WorkerBackend(name="c", version="1"),
        WorkerBackend(name="cupy", unavailable="runs only on cuda devices"),
        WorkerBackend(name="onnxruntime", version="1"),
    ],
    cuda_unavailable="no driver",
)
GPU_OFFER = DeviceOffer(
    device=GPU,
    backends=[
        WorkerBackend(name="c", unavailable="runs only on cpu devices"),
        WorkerBackend(name="cupy", version="1"),
        WorkerBackend(name="onnxruntime", version="1"),
    ],
)


def measurement(key="k", schedule="{}", outcome=Outcome.OK, cost_us=10.0, **fields):
    defaults = {
        "backend": "c",
        "backend_version": "1",
        "ops": "Conv+Relu",
        "signature": "float32[1,8]",
        "device_fingerprint": CPU.fingerprint,
        "threads": 1,
        "precision": "fp32",
    }
    cost_us = cost_us if outcome is Outcome.OK else None
    return Measurement(key=key, schedule=schedule, outcome=outcome, cost_us=cost_us, **(defaults | fields))


def finish(plan=Path("unused"), tensor="x", verdict=None, **fields):
    defaults = {
        "latency_us": 80.0,
        "spread_us": 1.0,
        "predicted_us": 75.0,
        "baselines": {"onnxruntime": 100.0, "openvino": None},
        "max_error": 1e-6,
        "tolerance": 1e-4,
        "candidates": 3,
        "measured": 2,
        "cached": 1,
        "unmeasured": 0,
        "partitions": [PartitionReport(backend="c", rule_name="fused", nodes=["a", "b"], cost_us=75.0, cost_key="k")],
        "device": CPU,
        "threads": 1,
        "precision": "fp32",
        "raced": True,
    }
    layouts = [TensorLayout(tensor=tensor, shape=[1, 8, 4, 4], order=[0, 2, 3, 1], layout="channels_last")]
    return Finish(JobResult(**(defaults | fields)), plan, plan, layouts, verdict)


def submit(store, pool=SHARED_POOL, kind=None, name="model.onnx", **options):
    graph = store.graphs.add(GraphManifest(model="0" * 64, name=name), size=1)
    return store.jobs.submit(graph.id, JobOptions(**options), pool, kind)


def offer_of(device):
    return (GPU_OFFER if device.kind == "cuda" else CPU_OFFER).model_copy(update={"device": device})


def take_messages(store, device=CPU, pool=SHARED_POOL):
    """The task ids that a worker with this device would be sent."""
    task_ids = []
    queue = queue_name(pool, profile_of(offer_of(device)))
    with store.broker.app.connection_for_read() as connection:
        while message := connection.default_channel.basic_get(queue, no_ack=True):
            (task_id,), _, _ = message.decode()
            task_ids.append(task_id)
    return task_ids


def claim_next(store, device=CPU, worker="worker"):
    return store.tasks.claim(worker, SHARED_POOL, offer_of(device))


def make_overdue(store):
    """Every lease has run out, and every queued task has waited long enough to be sent again."""
    with store.database.write() as connection:
        for table in (tasks, reservations):
            connection.execute(update(table).values(due_ms=0))


def set_worked_seconds(store, job_id, seconds):
    with store.database.write() as connection:
        connection.execute(update(jobs).where(jobs.c.id == job_id).values(worked_ns=seconds * 10**9))

"""A real Celery worker, on both brokers."""

import time
from pathlib import Path

from sqlalchemy import func, select

from intarsia.jobs import JobOptions
from intarsia_store.queue.routing import SHARED_POOL
from intarsia_store.tables.fleet import tasks
from tests.store.samples import make_overdue
from tests.store.waiting import PATIENCE_SECONDS, has_ended, wait_until
from tests.worker.fleet import only_embedded, only_on_servers


def most_losses(store):
    with store.database.read() as connection:
        return connection.scalar(select(func.max(tasks.c.losses)))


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
def test_a_stopped_worker_ends_its_measurement_and_hands_the_rest_to_the_next(fleet, home):
    worker = fleet.start_worker()
    job_id, child = fleet.submit_and_hold(one_batch=True)
    worker.terminate()
    time.sleep(0.3)  # for it to abandon the measurement, if it were going to
    fleet.gate.touch()
    assert worker.wait(PATIENCE_SECONDS) == 0
    assert has_ended(child)
    assert fleet.outcomes(job_id) == ["ok"] * 2
    assert fleet.store.workers.live(SHARED_POOL) == []
    assert list((home / "scratch").iterdir()) == []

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
    fleet.sweep()
    assert most_losses(fleet.store) == 1
    fleet.start_worker()
    assert fleet.ended(job_id).state == "succeeded"
    assert fleet.outcomes(job_id) == ["ok"] * 3
    assert most_losses(fleet.store) == 0  # it got further, so the loss is forgiven


@only_on_servers
def test_a_worker_still_listens_after_redis_was_down_when_its_task_ended(fleet, redis_server):
    fleet.start_worker()
    fleet.wait_until_listening()
    job_id, _ = fleet.submit_and_hold()
    redis_server.stop()
    fleet.gate.touch()
    assert fleet.ended(job_id).state == "succeeded"  # a worker that is awake needs no messages
    redis_server.start()
    assert fleet.ended(fleet.submit()).state == "succeeded"

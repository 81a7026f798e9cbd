from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import select, update

from intarsia.jobs import JobOptions, Progress
from intarsia.tasks.contract import Advance
from intarsia_store.database import Now
from intarsia_store.errors import ConflictError
from intarsia_store.layouts import LayoutQuery
from intarsia_store.queue.routing import SHARED_POOL, private_pool
from intarsia_store.queue.sweep import MAX_LOSSES, sweep
from intarsia_store.queue.tasks import LeaseLost
from intarsia_store.tables.fleet import tasks, workers
from tests.store.samples import (
    CPU,
    CPU_OFFER,
    GPU,
    OTHER_CPU,
    claim_next,
    finish,
    make_overdue,
    submit,
    take_messages,
)


def run_sweep(store):
    sweep(store.database, store.broker, SHARED_POOL)


@pytest.fixture(autouse=True)
def _live_worker(store):
    store.workers.announce("worker", SHARED_POOL, CPU_OFFER)


def test_a_job_goes_through_its_stages(store):
    job = submit(store)
    prepare = claim_next(store)
    assert (prepare.kind, prepare.payload, prepare.checkpoint) == ("prepare", {}, {})
    state = {"best": float("inf"), "name": "a\0b"}
    store.tasks.advance(prepare, Advance(state, "race", [{"batch": 0}, {"batch": 1}]))

    first, second = claim_next(store), claim_next(store)
    assert [first.payload, second.payload] == [{"batch": 0}, {"batch": 1}]
    store.tasks.finish_batch(second, 1.5)
    assert claim_next(store) is None
    store.tasks.finish_batch(first, 2.0)

    race = claim_next(store)
    assert (race.kind, race.checkpoint, race.measuring_seconds) == ("race", state, 3.5)
    store.tasks.report(race, Progress(stage="race", message="racing"))
    store.tasks.succeed(race, finish(verdict=("v", {"winner": "c"})), "f" * 64)

    done = store.jobs.get(job.id)
    assert (done.state, done.latency_us, done.speedup) == ("succeeded", 80.0, 1.25)
    assert store.jobs.plan_digest(job.id) == "f" * 64
    assert store.verdicts.get("v") == {"winner": "c"}
    assert [each.order for each in store.layouts.find(LayoutQuery(job_id=job.id)).items] == [[0, 2, 3, 1]]
    history = [getattr(event.data, "state", "progress") for event in store.jobs.events(job.id)]
    assert history == ["queued", "running", "progress", "succeeded"]


def test_a_later_verdict_replaces_an_earlier_one(store):
    for winner in ("c", "openvino"):
        submit(store)
        store.tasks.succeed(claim_next(store), finish(verdict=("v", {"winner": winner})), "f" * 64)
    assert store.verdicts.get("v") == {"winner": "openvino"}


def test_a_stage_may_leave_a_verdict_for_one_of_several_sizes(store):
    submit(store)
    store.tasks.advance(claim_next(store), Advance({}, "prepare", verdict=("v", {"winner": "c"})))
    assert store.verdicts.get("v") == {"winner": "c"}


def test_of_many_workers_sent_one_task_only_one_gets_it(store):
    submit(store)
    with ThreadPoolExecutor(6) as threads:
        claims = list(threads.map(lambda worker: claim_next(store, worker=worker), "abcdef"))
    assert len([claim for claim in claims if claim]) == 1


def test_batches_that_end_together_queue_the_next_stage_once(store):
    submit(store)
    store.tasks.advance(claim_next(store), Advance({}, "search", [{}] * 6))
    claims = [claim_next(store) for _ in range(6)]
    with ThreadPoolExecutor(6) as threads:
        list(threads.map(lambda claim: store.tasks.finish_batch(claim, 1), claims))
    search = claim_next(store)
    assert (search.kind, search.measuring_seconds) == ("search", 6)


def test_a_job_stays_on_the_device_that_started_it(store):
    job = submit(store, kind="cpu")
    assert claim_next(store, GPU) is None
    store.tasks.advance(claim_next(store), Advance({}, "search"))
    assert take_messages(store, OTHER_CPU) == []
    assert claim_next(store, OTHER_CPU) is None
    assert claim_next(store).kind == "search"
    assert store.jobs.get(job.id).device_fingerprint == CPU.fingerprint


def test_a_worker_presumed_dead_cannot_overwrite_its_successor(store):
    job = submit(store)
    stale = claim_next(store)
    make_overdue(store)
    run_sweep(store)
    fresh = claim_next(store)
    with pytest.raises(LeaseLost):
        store.tasks.succeed(stale, finish(latency_us=1.0), "e" * 64)
    store.tasks.succeed(fresh, finish(latency_us=2.0), "f" * 64)
    assert store.jobs.get(job.id).latency_us == 2.0
    assert len(store.layouts.find(LayoutQuery()).items) == 1


def test_a_renewed_lease_survives_the_sweep_until_its_worker_retires(store):
    submit(store)
    claim = claim_next(store)
    make_overdue(store)
    store.tasks.renew(claim)
    run_sweep(store)
    assert store.tasks.holds(claim)
    store.workers.retire("worker")
    run_sweep(store)
    assert not store.tasks.holds(claim)


def test_a_task_that_keeps_losing_its_worker_fails_the_job(store):
    job = submit(store)
    for _ in range(MAX_LOSSES + 1):
        store.tasks.release(claim_next(store))  # an orderly stop is no loss
    for _ in range(MAX_LOSSES):
        assert claim_next(store)
        make_overdue(store)
        run_sweep(store)
    failed = store.jobs.get(job.id)
    assert (failed.state, failed.bad_input) == ("failed", False)
    assert "lost its worker" in failed.error
    assert claim_next(store) is None


def test_a_lost_message_is_sent_again_but_not_at_every_sweep(store):
    submit(store)
    lost = take_messages(store)
    make_overdue(store)
    run_sweep(store)
    run_sweep(store)
    assert take_messages(store) == lost != []


def test_resends_back_off_while_the_queue_is_never_empty(store):
    submit(store)
    waits = []
    for _ in range(6):
        make_overdue(store)
        run_sweep(store)
        with store.database.read() as connection:
            waits.append(connection.scalar(select(tasks.c.due_ms - Now())))
    assert all(
        limit // 2 < wait / 1000 <= limit for wait, limit in zip(waits, [20, 40, 80, 160, 160, 160], strict=True)
    )
    assert len(take_messages(store)) == 7


@pytest.mark.parametrize("settings", ["postgresql+redis"], indirect=True)
def test_a_job_submitted_while_the_broker_is_down_starts_when_it_is_back(store, redis_server):
    redis_server.stop()
    job = submit(store)
    make_overdue(store)
    run_sweep(store)
    redis_server.start()
    run_sweep(store)
    assert len(take_messages(store)) == 1
    assert claim_next(store).job_id == job.id


def test_cancelling_takes_every_task_away(store):
    job = submit(store)
    store.tasks.advance(claim_next(store), Advance({}, "search", [{}, {}]))
    claim = claim_next(store)
    assert store.jobs.cancel(job.id).state == "cancelled"
    assert claim_next(store) is None
    with pytest.raises(LeaseLost):
        store.tasks.finish_batch(claim, 1)
    assert store.jobs.cancel(job.id).state == "cancelled"


def test_simultaneous_requests_with_one_idempotency_key_make_one_job(store):
    graph_id = submit(store).graph_id
    take_messages(store)
    with ThreadPoolExecutor(4) as threads:
        made = threads.map(lambda _: store.jobs.submit(graph_id, JobOptions(), SHARED_POOL, None, "key").id, range(4))
    assert len(set(made)) == len(take_messages(store)) == 1
    with pytest.raises(ConflictError, match="Idempotency-Key"):
        store.jobs.submit(graph_id, JobOptions(threads=1), SHARED_POOL, None, "key")


def test_a_private_job_reaches_no_other_worker_and_is_cancelled_once_abandoned(store):
    pool = private_pool()
    store.workers.announce("private", pool, CPU_OFFER)
    private, shared = submit(store, pool), submit(store)
    assert claim_next(store).job_id == shared.id
    run_sweep(store)
    assert store.jobs.get(private.id).state == "queued"

    with store.database.write() as connection:
        connection.execute(update(workers).values(seen_ms=workers.c.seen_ms - 3_600_000))
    assert store.workers.live(pool) == []
    run_sweep(store)
    assert [store.jobs.get(job.id).state for job in (private, shared)] == ["cancelled", "running"]

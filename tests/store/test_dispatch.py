"""Who gets which task, and what a job says when nobody can."""

import random
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
from sqlalchemy import update

from intarsia.api.workers import WorkerBackend
from intarsia.tasks.contract import Advance
from intarsia_store.queue import census
from intarsia_store.queue.reservations import Reservations
from intarsia_store.queue.routing import SHARED_POOL
from intarsia_store.queue.sweep import sweep
from intarsia_store.tables.fleet import workers
from tests.store.samples import (
    CPU,
    CPU_OFFER,
    GPU,
    GPU_OFFER,
    OTHER_CPU,
    claim_next,
    finish,
    make_overdue,
    offer_of,
    set_worked_seconds,
    submit,
    take_messages,
)

UPGRADED = CPU_OFFER.model_copy(update={"backends": [WorkerBackend(name="c", version="2"), *CPU_OFFER.backends[1:]]})
MORE_CORES = offer_of(replace(CPU, cores=8))


def notice(store, job):
    sweep(store.database, store.broker, SHARED_POOL)
    progress = store.jobs.get(job.id).progress
    return progress and progress.message


def test_a_job_reaches_only_workers_with_its_backends_and_model(store):
    for offer in (CPU_OFFER, offer_of(OTHER_CPU), GPU_OFFER):
        store.workers.announce(offer.device.model, SHARED_POOL, offer)
    job = submit(store, backends=["c"], device_model="other")
    assert [len(take_messages(store, device)) for device in (CPU, GPU, OTHER_CPU)] == [0, 0, 1]
    assert (claim_next(store, CPU), claim_next(store, GPU)) == (None, None)
    assert claim_next(store, OTHER_CPU).job_id == job.id


def test_a_started_job_is_shared_only_by_workers_that_would_make_the_same_keys(store):
    submit(store)
    store.tasks.advance(claim_next(store), Advance({}, "search", [{}, {}]))
    assert [store.tasks.claim("other", SHARED_POOL, offer) for offer in (UPGRADED, MORE_CORES)] == [None, None]
    assert [claim_next(store, worker=worker).kind for worker in "ab"] == ["measure", "measure"]


def test_a_short_job_passes_a_long_one_and_equals_go_in_order(store):
    long, medium, first, second = (submit(store) for _ in range(4))
    for job, seconds in [(long, 1000), (medium, 100), (first, 9), (second, 1)]:
        set_worked_seconds(store, job.id, seconds)
    claims = [claim_next(store) for _ in range(4)]
    assert [claim.job_id for claim in claims] == [first.id, second.id, medium.id, long.id]
    store.tasks.release(claims[2])
    assert [store.tasks.outranked(claims[at], SHARED_POOL, CPU_OFFER) for at in (0, 3)] == [False, True]


def test_an_unserved_job_says_why_once_and_stops_when_a_worker_comes(store):
    job = submit(store, backends=["cupy"])
    assert "none is running; start one with `intarsia worker`" in job.progress.message
    store.workers.announce("cpu", SHARED_POOL, CPU_OFFER)
    assert "'cupy' is unavailable" in notice(store, job)
    store.workers.announce("gpu", SHARED_POOL, GPU_OFFER, fault="its fan fell off")
    assert notice(store, job) == notice(store, job)
    assert notice(store, job).endswith("out of service, because its fan fell off")
    assert [event.event for event in store.jobs.events(job.id)] == ["state", "progress", "progress", "progress"]
    store.workers.announce("gpu", SHARED_POOL, GPU_OFFER)
    assert notice(store, job) is None


def test_a_job_starts_again_after_an_upgrade_but_never_changes_device(store):
    store.workers.announce("old", SHARED_POOL, CPU_OFFER)
    job = submit(store)
    store.tasks.advance(claim_next(store), Advance({"old": "keys"}, "search", [{}]))
    store.workers.retire("old")
    store.workers.announce("other", SHARED_POOL, offer_of(OTHER_CPU))
    assert f"it needs the device 'Test CPU' with the fingerprint {CPU.fingerprint}" in notice(store, job)
    store.workers.announce("new", SHARED_POOL, UPGRADED)
    assert "other backend versions" in notice(store, job)

    with store.database.write() as connection:
        connection.execute(update(workers).where(workers.c.id == "old").values(seen_ms=workers.c.seen_ms - 61_000))
    notice(store, job)
    assert claim_next(store, OTHER_CPU) is None
    claim = store.tasks.claim("new", SHARED_POOL, UPGRADED)
    assert (claim.kind, claim.checkpoint, store.jobs.get(job.id).progress) == ("prepare", {}, None)
    assert claim_next(store) is None


@pytest.mark.parametrize("ending", ["released", "lapsed"])
def test_a_task_that_awaits_a_key_is_published_when_the_key_is_free(store, ending):
    store.workers.announce("worker", SHARED_POOL, CPU_OFFER)
    job = submit(store)
    rivals = [Reservations(store.database, name) for name in "abcd"]
    with ThreadPoolExecutor(4) as threads:
        (holder,) = [each for each in threads.map(lambda rival: rival.reserve("key") and rival, rivals) if each]
    assert not holder.awaited("key")
    store.tasks.release(claim_next(store), awaited_key="key")
    take_messages(store)
    notice(store, job)
    assert (holder.awaited("key"), take_messages(store), claim_next(store)) == (True, [], None)

    holder.release() if ending == "released" else make_overdue(store)
    notice(store, job)
    assert len(take_messages(store)) == 1
    assert claim_next(store).job_id == job.id


def test_queues_are_counted_by_device(store):
    submit(store, kind="cuda")
    submit(store)
    store.tasks.advance(claim_next(store), Advance({}, "search", [{}] * 3))
    claim_next(store)
    queues = census.queues(store.database, SHARED_POOL)
    assert {each.device: (each.jobs, each.queued, each.running) for each in queues} == {
        "cuda": (1, 1, 0),
        "Test CPU": (1, 2, 1),
    }
    assert all(each.oldest_wait_seconds >= 0 for each in queues)


@pytest.mark.parametrize("seed", range(2))
def test_whatever_the_order_of_claims_and_losses_each_task_is_done_once(store, seed):
    chance = random.Random(seed)
    jobs = [submit(store) for _ in range(3)]
    held, done, losses = [], [], 0
    while not all(store.jobs.get(job.id).state.ended for job in jobs):
        if not held or chance.random() < 0.5:
            held += filter(None, [claim_next(store)])
            continue
        claim, luck = held.pop(chance.randrange(len(held))), chance.random()
        if luck < 0.15:
            store.tasks.release(claim)
        elif luck < 0.3 and losses < 2:
            losses += 1
            make_overdue(store)
            sweep(store.database, store.broker, SHARED_POOL)
            assert not any(map(store.tasks.holds, [claim, *held]))
            held.clear()
        else:
            done.append((claim.job_id, claim.kind, claim.payload.get("batch")))
            if claim.kind == "prepare":
                store.tasks.advance(claim, Advance({}, "race", [{"batch": number} for number in range(3)]))
            elif claim.kind == "measure":
                store.tasks.finish_batch(claim, 1)
            else:
                assert claim.measuring_seconds == 3
                store.tasks.succeed(claim, finish(), "f" * 64)
    assert len(done) == len(set(done)) == 15
    assert {store.jobs.get(job.id).state for job in jobs} == {"succeeded"}

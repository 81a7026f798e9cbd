"""Real workers with several jobs."""

from sqlalchemy import select

from intarsia.jobs import JobOptions
from intarsia_store.queue.routing import SHARED_POOL
from intarsia_store.tables.fleet import tasks
from tests.store.samples import set_worked_seconds
from tests.worker.fleet import only_embedded, only_on_servers


def awaited_keys(store):
    with store.database.read() as connection:
        return set(connection.scalars(select(tasks.c.awaited_key).where(tasks.c.state == "queued")))


@only_on_servers
def test_workers_share_a_job_and_a_key_is_measured_once_even_if_its_job_is_cancelled(fleet, tmp_path):
    for name in "ab":  # as if on two hosts, so that neither waits for the other's timing lock
        (locks := tmp_path / name).mkdir()
        fleet.start_worker(INTARSIA_LOCK_DIR=str(locks))
    script = {"keys": "shared", "tally": str(tmp_path / "tally")}
    first, _ = fleet.submit_and_hold(**script)
    fleet.wait_until(lambda: len(fleet.outcomes(first)) == 2, "the other worker to take the rest")

    second = fleet.submit(**script)
    fleet.wait_until(lambda: "shared-1" in awaited_keys(fleet.store), "the second job to await the key")
    fleet.store.jobs.cancel(first)
    assert fleet.ended(fleet.submit(pause=1)).state == "succeeded"  # meanwhile, the cancellation is noticed
    fleet.gate.touch()
    assert fleet.ended(second).measured == 0
    assert sorted((tmp_path / "tally").read_text().split()) == ["shared-0", "shared-1", "shared-2"]
    assert fleet.outcomes(first) == ["ok"] * 3


@only_embedded
def test_a_long_job_lets_a_short_one_by_in_the_middle_of_a_batch(fleet, tmp_path):
    script = {"tally": str(tmp_path / "tally"), "one_batch": True}
    long = fleet.submit(keys="long", gate=str(fleet.gate), **script)
    set_worked_seconds(fleet.store, long, 1000)
    fleet.start_worker()
    fleet.wait_until(fleet.gate.with_suffix(".pid").exists, "the second key to start")
    fleet.submit(keys="short", **script)
    fleet.gate.touch()
    assert fleet.ended(long).measured == 3
    assert (tmp_path / "tally").read_text().split() == ["long-0", "long-1", "short-0", "short-1", "short-2", "long-2"]


@only_embedded
def test_a_fresh_job_replaces_costs_and_verdicts(fleet):
    fleet.start_worker()
    first, fresh, later = (
        fleet.ended(fleet.submit(JobOptions(fresh=is_fresh), keys="same")) for is_fresh in (False, True, False)
    )
    assert [job.measured for job in (first, fresh, later)] == [3, 3, 0]
    assert (fleet.outcomes(first.id), fleet.outcomes(fresh.id)) == ([], ["ok"] * 3)
    assert [fleet.plan(job.id)["verdict"] for job in (fresh, later)] == [None, {"job": fresh.id}]


@only_embedded
def test_a_worker_with_a_broken_compiler_stores_no_failure_and_leaves_service_until_it_is_mended(fleet, tmp_path):
    (broken := tmp_path / "broken").touch()
    (compiler := tmp_path / "cc").write_text(
        f'#!/bin/sh\n[ "$1" != --version -a -e {broken} ] && echo "no assembler" >&2 && exit 1\nexec cc "$@"\n'
    )
    compiler.chmod(0o755)
    fleet.start_worker(CC=str(compiler), INTARSIA_LEASE_SECONDS="1")
    job_id = fleet.submit(crash=True)
    fleet.wait_until(lambda: any(each.fault for each in fleet.store.workers.live(SHARED_POOL)), "the worker's fault")
    fleet.sweep()
    message = fleet.store.jobs.get(job_id).progress.message
    assert "out of service, because it failed a known-good kernel" in message
    assert "no assembler" in message
    assert fleet.outcomes(job_id) == ["ok"]

    broken.unlink()
    assert fleet.ended(job_id).state == "succeeded"
    assert fleet.outcomes(job_id) == ["ok", "crashed", "ok"]  # a sound worker may blame the candidate

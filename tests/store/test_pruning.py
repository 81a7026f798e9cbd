import hashlib
import os
from datetime import timedelta

import pytest
from sqlalchemy import update

from intarsia.api.graphs import GraphManifest
from intarsia.jobs import JobOptions
from intarsia_store.errors import NotFoundError
from intarsia_store.pruning import Pruned, prune
from intarsia_store.queue.routing import SHARED_POOL
from intarsia_store.tables.fleet import graphs, jobs
from tests.store.samples import claim_next, finish, measurement

WEEK = timedelta(days=7)


def digest_of(text):
    return hashlib.sha256(text.encode()).hexdigest()


@pytest.fixture
def add(store, tmp_path):
    def add(text):
        (tmp_path / "upload").write_text(text)
        return store.blobs.add(tmp_path / "upload")

    return add


def let_a_month_pass(store, home):
    month_ms = 30 * 24 * 3600 * 1000
    with store.database.write() as connection:
        connection.execute(update(jobs).values(finished_ms=jobs.c.finished_ms - month_ms))
        connection.execute(update(graphs).values(created_ms=graphs.c.created_ms - month_ms))
    for file in (home / "blobs").rglob("*"):
        os.utime(file, (file.stat().st_mtime - month_ms / 1000,) * 2)


def test_old_jobs_go_with_their_files_and_all_that_is_used_or_recent_stays(store, home, add):
    def graph(model):
        return store.graphs.add(GraphManifest(model=add(model), weights={"w": add("shared weights")}), 1).id

    def submit(model, **options):
        return store.jobs.submit(graph(model), JobOptions(**options), SHARED_POOL, None)

    def run(model, plan, **options):
        job = submit(model, **options)
        store.tasks.succeed(claim_next(store), finish(verdict=(plan, {})), add(plan), add(f"{plan} explained"))
        return job

    old = run("old model", "old plan", inputs=add("old inputs"))
    store.costs.record([measurement()], old.id, old.graph_id)
    run("reused model", "older plan")
    sent_again = graph("model sent again")
    add("blob looked for again"), add("orphan")
    waiting = submit("waiting model", inputs=add("waiting inputs"), device="cuda", backends=["cupy"])
    (home / "blobs" / "sha256" / "notes.txt").write_text("not ours")
    orphan = next(home.rglob(digest_of("orphan")))
    abandoned, under_way = (orphan.with_name(f"{orphan.name}#{number}") for number in (1, 2))
    abandoned.write_text("half an upload")
    let_a_month_pass(store, home)
    under_way.write_text("half an upload")
    recent = run("reused model", "new plan")
    add("model sent again"), add("just uploaded"), store.blobs.touch(digest_of("blob looked for again"))
    before = set(store.blobs.sizes())

    gone = ["old model", "old inputs", "old plan", "old plan explained", "older plan", "older plan explained", "orphan"]
    expected = Pruned(jobs=2, graphs=1, blobs=len(gone), bytes=len("".join(gone)))
    assert prune(store, WEEK, dry_run=True) == expected
    assert (set(store.blobs.sizes()), store.jobs.get(old.id).state) == (before, "succeeded")
    assert prune(store, WEEK) == expected
    assert before - set(store.blobs.sizes()) == set(map(digest_of, gone))
    assert prune(store, WEEK) == Pruned(0, 0, 0, 0)

    with pytest.raises(NotFoundError):
        store.jobs.get(old.id)
    assert [store.jobs.get(job.id).state for job in (waiting, recent)] == ["queued", "succeeded"]
    assert (store.graphs.find(old.graph_id), store.graphs.get(sent_again).id) == (None, sent_again)
    assert store.costs.for_graph(["k"], old.graph_id).keys() == {"k"}
    assert store.verdicts.get("old plan") == {}
    assert (home / "blobs" / "sha256" / "notes.txt").exists()
    assert (abandoned.exists(), under_way.exists()) == (False, True)

"""Deletes old jobs, and then the graphs and blobs that nothing uses. Costs and verdicts outlive them all."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from sqlalchemy import delete, exists, func, select

from intarsia.jobs import JobOptions
from intarsia_store.database import Now
from intarsia_store.store import Store
from intarsia_store.tables.fleet import graphs, jobs

RECENT = timedelta(hours=24)  # an upload this young may be about to get its graph or its job
_JOBS_PER_TRANSACTION = 100  # SQLite has one writer, and the workers must get their turns


@dataclass(frozen=True)
class Pruned:
    jobs: int
    graphs: int
    blobs: int
    bytes: int


def prune(store: Store, older_than: timedelta, *, dry_run: bool = False, recent: timedelta = RECENT) -> Pruned:
    """Safe while the service runs. Rows go before their blobs, so an interruption leaves no row without its files."""
    uploaded_since = datetime.now(UTC) - recent
    with store.database.read() as connection:
        cutoff = connection.execute(select(Now())).scalar_one() - older_than // timedelta(milliseconds=1)
        old = func.coalesce(jobs.c.finished_ms, cutoff) < cutoff
        old_jobs = connection.scalars(select(jobs.c.id).where(old)).all()
        unwanted = ~exists().where(jobs.c.graph_id == graphs.c.id, ~old) & (graphs.c.created_ms < cutoff)
        candidates = connection.execute(select(graphs.c.id, graphs.c.model).where(unwanted)).all()
    old_graphs = {graph.id for graph in candidates if not store.blobs.uploaded_since(graph.model, uploaded_since)}
    if not dry_run:
        for start in range(0, len(old_jobs), _JOBS_PER_TRANSACTION):
            with store.database.write() as connection:
                connection.execute(delete(jobs).where(jobs.c.id.in_(old_jobs[start : start + _JOBS_PER_TRANSACTION])))
        old_graphs = {graph_id for graph_id in old_graphs if _delete_graph(store, graph_id)}

    used = _digests_in_use(store, set(old_jobs), old_graphs)
    sizes = []
    for digest, size in store.blobs.sizes().items():
        if digest not in used and not store.blobs.uploaded_since(digest, uploaded_since):
            sizes.append(size)
            if not dry_run:
                store.blobs.delete(digest)
    if not dry_run:
        store.blobs.delete_unfinished(uploaded_since)
    return Pruned(len(old_jobs), len(old_graphs), len(sizes), sum(sizes))


def _delete_graph(store: Store, graph_id: str) -> bool:
    """Unless it has just been given a job."""
    statement = delete(graphs).where(graphs.c.id == graph_id, ~exists().where(jobs.c.graph_id == graph_id))
    with store.database.write() as connection:
        return connection.execute(statement).rowcount > 0


def _digests_in_use(store: Store, except_jobs: set[str], except_graphs: set[str]) -> set[str | None]:
    used: set[str | None] = set()
    with store.database.read() as connection:
        for graph in connection.execute(select(graphs)):
            if graph.id not in except_graphs:
                used |= {graph.model, *graph.weights.values()}
        for job in connection.execute(select(jobs.c.id, jobs.c.options, jobs.c.plan, jobs.c.explanation)):
            if job.id not in except_jobs:
                used |= {*JobOptions.model_validate(job.options).sample_blobs, job.plan, job.explanation}
    return used

"""A model's latency over time. Each job is held against the last one that was asked the same."""

from __future__ import annotations

from collections.abc import Iterable

from intarsia.api.history import LatencyPoint
from intarsia_service.history.changes import beyond_noise, differences, software, task
from intarsia_store.latencies import Finished

_SAME_WORK = ("fresh", "inputs")  # these change how a job measures, and not what it may choose


def latency_points(oldest_first: Iterable[Finished]) -> list[LatencyPoint]:
    points = []
    latest: dict[str, Finished] = {}
    for job in oldest_first:
        facts = {name: value for name, value in task(job.setup, job.options).items() if name not in _SAME_WORK}
        series = ", ".join(_phrase(name, value) for name, value in facts.items())
        previous, latest[series] = latest.get(series, job), job
        changes = differences(software(previous.setup), software(job.setup))
        slower = job.latency_us > previous.latency_us and beyond_noise(
            previous.latency_us, job.latency_us, (previous.spread_us, job.spread_us)
        )
        points.append(
            LatencyPoint(
                job_id=job.id,
                finished_at=job.finished_at,
                latency_us=job.latency_us,
                spread_us=job.spread_us,
                series=series,
                changes=changes,
                regression=slower and bool(changes),
            )
        )
    return points


def _phrase(name: str, value: str) -> str:
    return value if name in ("device", "precision") else f"{name.removeprefix('dim ')}={value}"

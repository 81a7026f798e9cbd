"""A model's latency over time. Each job is held, size by size, against the last one that was asked the same."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator

from intarsia.api.history import Change, LatencyPoint, Setup
from intarsia_service.history.changes import beyond_noise, differences, software, task
from intarsia_store.latencies import Finished

_SAME_WORK = ("fresh", "inputs")  # these change how a job measures, and not what it may choose

BackendsOf = Callable[[LatencyPoint], set[str]]  # those that the point's plan runs


def latency_points(oldest_first: Iterable[Finished], backends_of: BackendsOf) -> list[LatencyPoint]:
    points = []
    latest: dict[str, tuple[LatencyPoint, Setup]] = {}
    for job in oldest_first:
        for point in _points(job):
            before, setup = latest.get(point.series, (point, job.setup))
            point.changes = _changes((before, setup), (point, job.setup), backends_of)
            slower = point.latency_us > before.latency_us and beyond_noise(
                before.latency_us, point.latency_us, (before.spread_us, point.spread_us)
            )
            point.regression = slower and bool(point.changes)
            latest[point.series] = point, job.setup
            points.append(point)
    return points


def _points(job: Finished) -> Iterator[LatencyPoint]:
    asked = [_phrase(name, value) for name, value in task(job.setup, job.options).items() if name not in _SAME_WORK]
    sizes = [(size.dims, size.band, size.latency_us, size.spread_us or 0) for size in job.setup.sizes]
    for place, (dims, band, latency_us, spread_us) in enumerate(
        sizes or [(job.setup.dims, {}, job.latency_us, job.spread_us)]
    ):
        ends = [f"{name} in {low}..{high}" for name, (low, high) in sorted(band.items())]
        yield LatencyPoint(
            job_id=job.id,
            size=place,
            dims=dims,
            band=band,
            finished_at=job.finished_at,
            latency_us=latency_us,
            spread_us=spread_us,
            series=", ".join([*ends, *(f"{name}={dims[name]}" for name in sorted(dims)), *asked]),
            changes=[],
            regression=False,
        )


def _changes(
    before: tuple[LatencyPoint, Setup], after: tuple[LatencyPoint, Setup], backends_of: BackendsOf
) -> list[Change]:
    """A backend that neither plan runs cannot have slowed it. Plans are slow to read, and versions seldom change."""
    (first, old), (second, new) = before, after
    used = set() if old.backend_versions == new.backend_versions else backends_of(first) | backends_of(second)
    # A detail that only one job recorded is not known to have changed.
    return [each for each in differences(software(old, used), software(new, used)) if each.before and each.after]


def _phrase(name: str, value: str) -> str:
    return value if name in ("device", "precision") else f"{name}={value.replace(', ', ',')}"

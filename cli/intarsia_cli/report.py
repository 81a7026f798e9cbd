"""A finished job, for people."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from rich.table import Table

from intarsia.api.jobs import SucceededJob
from intarsia.jobs import Outcome, OutsideOps, ShardingReport
from intarsia_cli.terminal import console, printable, table

_OUTSIDE_ROWS = 12


def print_report(job: SucceededJob, model: str, plan: Path) -> None:
    screen = console()
    threads = f"{job.threads} thread{'' if job.threads == 1 else 's'}"
    dims = "".join(f", {name}={size}" for name, size in job.dims.items())
    mesh = f" for each device of the mesh {job.sharding.mesh}" if job.sharding else ""
    heading = f"{model} on {job.device.model}: {threads}{mesh}, {job.precision}{dims}"
    screen.print(printable(heading), style="bold", soft_wrap=True)
    outside = [outside_table(job.outside, "Share of time")] if job.outside else []
    for each in (_latencies(job), _shares(job), *outside, *([_sizes(job)] if job.sizes else [])):
        screen.print()
        screen.print(each)
    screen.print()
    for label, text in [*_facts(job), ("Job", job.id), ("Plan", str(plan))]:
        screen.print(printable(f"{label + ':':<15}{text}"), soft_wrap=True)


def _latencies(job: SucceededJob) -> Table:
    figures = ("Latency", "Spread", "Plan's speed-up")
    rows = table("", *figures, figures=figures)
    rows.add_row("Intarsia's plan", duration(job.latency_us) or "not timed", duration(job.spread_us), style="bold")
    if job.sharding:
        rows.add_row(f"Predicted from {job.predicted_source} costs", duration(job.predicted_us))
    for backend, latency in job.baselines.items():
        name = printable(f"{backend} alone{', on one device' * bool(job.sharding)}")
        if latency is None:
            rows.add_row(name, "failed")
        else:
            speedup = f"{latency / job.latency_us:.2f}x" if job.latency_us else ""
            rows.add_row(name, duration(latency), duration(job.baseline_spreads_us.get(backend)), speedup)
    return rows


def _sizes(job: SucceededJob) -> Table:
    runtimes = list(dict.fromkeys(name for size in job.sizes for name in size.baselines))
    figures = ("Latency", *map(printable, runtimes), "Speed-up")
    banded = any(size.band for size in job.sizes)
    rows = table(*(("Band", "Timed at") if banded else ("Sizes",)), *figures, figures=figures)
    for size in job.sizes:
        best = min(filter(None, size.baselines.values()), default=None)
        speedup = f"{best / size.latency_us:.2f}x" if best and size.latency_us else ""
        band = [printable(f"{name}={low}..{high}") for name, (low, high) in size.band.items()] or [""] * banded
        sizes = printable(", ".join(f"{name}={value}" for name, value in size.dims.items()))
        latency = printable(duration(size.latency_us) + (f" in {size.runtime}" if size.runtime else ""))
        rows.add_row(*band, sizes, latency, *(duration(size.baselines.get(name)) for name in runtimes), speedup)
    return rows


def _shares(job: SucceededJob) -> Table:
    figures = ("Partitions", "Nodes", "Share of time")
    rows = table("Backend", *figures, figures=figures)
    times: dict[str, float] = {}
    partitions, nodes = Counter[str](), Counter[str]()
    for partition in job.partitions:
        times[partition.backend] = times.get(partition.backend, 0) + partition.cost_us
        partitions[partition.backend] += 1
        nodes[partition.backend] += len(partition.nodes)
    converting = sum(conversion.cost_us for conversion in job.conversions)
    collectives = job.sharding.collectives if job.sharding else []
    total = sum(times.values()) + converting + sum(item.cost_us for item in collectives) or 1
    for backend, spent in sorted(times.items(), key=lambda item: -item[1]):
        rows.add_row(printable(backend), str(partitions[backend]), str(nodes[backend]), f"{spent / total:.0%}")
    if job.conversions:
        rows.add_row("layout conversions", str(len(job.conversions)), "", f"{converting / total:.0%}")
    moves: dict[str, list[float]] = {}
    for item in collectives:
        name = f"{item.kind.replace('_', '-')} along {item.mesh_axis} ({item.cost_source})"
        moves.setdefault(name, []).append(item.cost_us)
    for name, costs in moves.items():
        rows.add_row(printable(name), str(len(costs)), "", f"{sum(costs) / total:.0%}")
    return rows


def outside_table(outside: Sequence[OutsideOps], share: str) -> Table:
    rows = table("Outside generated kernels", "Nodes", share, "Why", figures=("Nodes", share))
    shown, rest = outside[:_OUTSIDE_ROWS], outside[_OUTSIDE_ROWS:]
    for each in shown:
        spent = "unknown" if each.share is None else f"{each.share:.0%}"
        rows.add_row(printable(each.op), str(each.nodes), spent, printable(each.reason))
    if rest:
        rows.add_row(f"{len(rest)} more", str(sum(each.nodes for each in rest)), "", "--json lists them")
    return rows


def _facts(job: SucceededJob) -> list[tuple[str, str]]:
    facts = [
        (
            "Largest error",
            "not checked" if job.max_error is None else f"{job.max_error:.1e} (limit {job.tolerance:.1e})",
        ),
        ("Costs", f"{job.measured} measured, {job.cached} reused, {job.unmeasured} unmeasured, of {job.candidates}"),
    ]
    if job.layouts:
        facts.append(("Layouts", ", ".join(f"{name}={mode}" for name, mode in job.layouts.items())))
    facts += _sharding_facts(job.sharding) if job.sharding else []
    failures = [(outcome, count) for outcome, count in job.outcomes.items() if count and outcome is not Outcome.OK]
    if failures:
        facts.append(("Ruled out", ", ".join(f"{count} {outcome.replace('_', ' ')}" for outcome, count in failures)))
    when = "measured by this job" if job.raced else "reused from an earlier job's race"
    facts.append(("Latencies", f"{when}; medians, with the interquartile range as the spread"))
    if job.budget_exhausted:
        facts.append(("Budget", "used up, so this is the best plan so far; run the command again to carry on"))
    return facts + [("Note", note) for note in job.notes]


def _sharding_facts(report: ShardingReport) -> list[tuple[str, str]]:
    counts = Counter(report.placements.values()).most_common()
    ran = (
        "took turns on one device" if report.transport == "turns" else f"ran side by side on {report.transport.upper()}"
    )
    links = (
        f"{axis}: {link.latency_us:.3g} us and {link.gigabytes_per_second:.3g} GB/s, {link.origin}"
        for axis, link in report.links.items()
    )
    return [
        ("Placements", "; ".join(f"{count} as {placement}" for placement, count in counts)),
        ("Memory", f"{report.memory_bytes} bytes on each device"),
        ("Ranks", ran),
        *(("Link", link) for link in links),
    ]


def duration(microseconds: float | None) -> str:
    if microseconds is None:
        return ""
    return f"{microseconds:.1f} us" if microseconds < 1000 else f"{microseconds / 1000:.2f} ms"

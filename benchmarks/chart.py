"""Draws the speed-ups that `make bench` found."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from benchmarks.results import Row

_COLOURS = ("#9db8d9", "#2b5c9b", "#c9822b")


def draw(rows: Sequence[Row], path: Path) -> None:
    import matplotlib
    from matplotlib.figure import Figure

    models, counts = list(dict.fromkeys(row.model for row in rows)), sorted({row.threads for row in rows})
    figure = Figure(figsize=(7.5, 1.2 + 0.21 * len(rows)), layout="constrained")
    axes, height = figure.subplots(), 0.8 / len(counts)
    for number, threads in enumerate(counts):
        chosen = [row for row in rows if row.threads == threads]
        places = [models.index(row.model) - 0.4 + height * (number + 0.5) for row in chosen]
        label, colour = f"{threads} thread{'s' * (threads > 1)}", _COLOURS[number % len(_COLOURS)]
        bars = axes.barh(places, [row.ratio for row in chosen], height, label=label, color=colour)
        axes.bar_label(bars, fmt="%.2f", padding=3, fontsize=8)
    axes.axvline(1, color="#444444", linewidth=1, linestyle="--")
    axes.set_yticks(range(len(models)), models)
    axes.invert_yaxis()
    axes.set_xlabel("Speed, where the faster of ONNX Runtime and OpenVINO is 1")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper right", ncols=len(counts), frameon=False)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "intarsia"}):
        figure.savefig(path, metadata={"Date": None})

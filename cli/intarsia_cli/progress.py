"""Shows a job's progress on standard error: a live bar on a terminal, and occasional lines elsewhere."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich import progress as bars

from intarsia.jobs import Progress
from intarsia_cli.terminal import console, printable, say

_LINE_SECONDS = 5


@contextmanager
def progress_display() -> Iterator[Callable[[Progress], None]]:
    screen = console(stderr=True)
    if not screen.is_interactive:
        yield _Lines().show
        return
    columns = (
        bars.SpinnerColumn(),
        bars.TimeElapsedColumn(),
        bars.BarColumn(bar_width=20),
        bars.TextColumn("{task.description}", markup=False),
    )
    # Drawing takes time from the cores that are being measured.
    with bars.Progress(*columns, console=screen, transient=True, refresh_per_second=2) as display:
        bar = display.add_task("waiting for a worker", total=1)

        def show(progress: Progress) -> None:
            display.update(bar, description=printable(_describe(progress)))
            if progress.total and progress.done is not None:
                # Just short of full, since rich stops the clock of a finished bar and the race is still to come.
                display.update(bar, completed=min(progress.done / progress.total, 0.999))

        yield show


class _Lines:
    def __init__(self) -> None:
        self._started = self._shown_at = time.monotonic()
        self._stage: str | None = None

    def show(self, progress: Progress) -> None:
        now = time.monotonic()
        counting = progress.stage == self._stage and progress.done is not None
        if not counting or now - self._shown_at >= _LINE_SECONDS:
            self._stage, self._shown_at = progress.stage, now
            say(f"{now - self._started:5.0f} s  {_describe(progress)}")


def _describe(progress: Progress) -> str:
    count = f" {progress.done}/{progress.total}" if progress.total and progress.done is not None else ""
    return f"{progress.stage}{count}: {progress.message}"

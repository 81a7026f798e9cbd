"""Output. Names come from users' files, so they are never read as markup or passed on as control codes."""

from __future__ import annotations

import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from intarsia.errors import IntarsiaError

if TYPE_CHECKING:
    from rich.console import Console
    from rich.table import Table

_WIDTH_OFF_TERMINAL = 120


def printable(text: str) -> str:
    return "".join(each if each.isprintable() or each == "\n" else ascii(each)[1:-1] for each in text)


def say(message: str) -> None:
    """On standard error, which leaves standard output to the result."""
    print(printable(message), file=sys.stderr, flush=True)


def console(*, stderr: bool = False) -> Console:
    from rich.console import Console

    width = None if (sys.stderr if stderr else sys.stdout).isatty() else _WIDTH_OFF_TERMINAL
    return Console(stderr=stderr, width=width, markup=False, emoji=False, highlight=False)


def table(*headings: str, figures: tuple[str, ...] = ()) -> Table:
    """The columns named in `figures` are aligned to the right."""
    from rich import box
    from rich.table import Column, Table

    columns = (Column(each, justify="right" if each in figures else "left", overflow="fold") for each in headings)
    return Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)


@contextmanager
def errors_as_json(enabled: bool) -> Iterator[None]:
    """With `--json`, standard output holds one JSON value even when the command fails."""
    try:
        yield
    except (IntarsiaError, OSError) as error:
        if enabled:
            print(json.dumps({"error": str(error)}))
        raise

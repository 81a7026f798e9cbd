"""One log format for the service and its workers, on standard error: JSON lines, or plain ones on a terminal."""

from __future__ import annotations

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from pythonjsonlogger.json import JsonFormatter

_fields: ContextVar[dict[str, object]] = ContextVar("log_fields")


def log_to_stderr(*, verbose: bool = True) -> None:
    handler = logging.StreamHandler()
    handler.addFilter(_add_fields)
    handler.setFormatter(
        logging.Formatter(
            "%(asctime)s %(levelname)s [%(process)d] job %(job_id)s: %(message)s", defaults={"job_id": "-"}
        )
        if sys.stderr.isatty()
        else JsonFormatter(
            ["levelname", "name", "process", "message"],
            rename_fields={"levelname": "level", "name": "logger"},
            timestamp="time",
        )
    )
    logging.basicConfig(level=logging.WARNING, handlers=[handler])
    for package in ("intarsia_service", "intarsia_store", "intarsia_worker"):
        logging.getLogger(package).setLevel(logging.INFO if verbose else logging.WARNING)


@contextmanager
def log_fields(**fields: object) -> Iterator[None]:
    """Every line that this thread logs meanwhile carries them."""
    token = _fields.set(fields)
    try:
        yield
    finally:
        _fields.reset(token)


def _add_fields(record: logging.LogRecord) -> bool:
    vars(record).update(_fields.get({}))
    return True

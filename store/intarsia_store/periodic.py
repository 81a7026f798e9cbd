"""Background upkeep, such as heartbeats and the sweep, which must outlast an outage of the store."""

from __future__ import annotations

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from intarsia_store.errors import StoreUnavailableError

_log = logging.getLogger(__name__)


@contextmanager
def periodically(action: Callable[[], None], seconds: float) -> Iterator[None]:
    stopped = threading.Event()

    def repeat() -> None:
        while not stopped.wait(seconds):
            try:
                action()
            except StoreUnavailableError as error:
                _log.warning("%s", error)
            except Exception:
                _log.exception("background upkeep failed, and will be tried again")

    thread = threading.Thread(target=repeat, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stopped.set()
        thread.join()

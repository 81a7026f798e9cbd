"""How work outside the API's process reaches what the service stores."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from intarsia_store.settings import Settings
from intarsia_store.store import Store, open_store


@dataclass(frozen=True)
class StoreLocation:
    settings: Settings
    scratch: Path

    @contextmanager
    def opened(self) -> Iterator[tuple[Store, Path]]:
        """The store, and an empty folder."""
        with open_store(self.settings) as store, tempfile.TemporaryDirectory(dir=self.scratch) as folder:
            yield store, Path(folder)

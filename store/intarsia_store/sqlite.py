"""Opens a SQLite file that several processes share."""

import sqlite3

from filelock import FileLock

_BUSY_SECONDS = 30
_MAPPED_BYTES = 16 << 30


def connect_sqlite(path: str) -> sqlite3.Connection:
    """The connection starts no transaction by itself, and may pass between threads."""
    connection = sqlite3.connect(path, timeout=_BUSY_SECONDS, isolation_level=None, check_same_thread=False)
    # Two processes that switch a new file to WAL at once fail without waiting for the busy timeout.
    with FileLock(f"{path}.lock"):
        connection.execute("PRAGMA journal_mode = WAL")
    connection.execute("PRAGMA synchronous = NORMAL")
    connection.execute("PRAGMA foreign_keys = ON")
    connection.execute(f"PRAGMA mmap_size = {_MAPPED_BYTES}")  # look-ups then make no system calls
    return connection

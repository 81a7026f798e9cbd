"""Look-ups through this process's memory, then Redis, then SQL.

A miss is never cached, so a new key shows everywhere at once. A changed or withdrawn cost shows within `STALE_SECONDS`.
"""

from __future__ import annotations

import logging
import math
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, cast

from redis import Redis, RedisError
from redis.backoff import NoBackoff
from redis.retry import Retry
from sqlalchemy import select

from intarsia_store.costs.answers import MISS, read_answers
from intarsia_store.costs.stamps import PREFIX_LENGTH, STALE_SECONDS
from intarsia_store.database import Database
from intarsia_store.redis_url import redis_arguments
from intarsia_store.tables.records import cost_stamps

_KEYS_PER_GROUP = 128  # half a million in all, in about 130 MB
_REDIS_BATCH = 250  # Redis spares a transaction, but costs this process more for each key than SQL does
_REDIS_PERIOD_SECONDS = 300
_REDIS_ANSWERS = 250_000  # about 50 MB
_REDIS_TIMEOUT_SECONDS = 0.25
_REDIS_RETRY_SECONDS = 5

_log = logging.getLogger(__name__)


class _Group:
    """Replaced whole when its stamp changes, so a reader that was overtaken fills one that nobody sees."""

    __slots__ = ("answers", "stamp")

    def __init__(self, stamp: str) -> None:
        self.stamp = stamp
        self.answers: dict[str, bytes] = {}


class CostCache:
    def __init__(self, database: Database, broker_url: str) -> None:
        self._database = database
        self._shared = _SharedCache(broker_url) if broker_url.startswith("redis") else None
        self._groups: dict[str, _Group] = {}
        self._serial = 0
        self._checked_at = -math.inf
        self._checking = threading.Lock()

    def peek(self, keys: Sequence[str]) -> list[bytes] | None:
        """The answers, if memory has them all. It never blocks."""
        if time.monotonic() - self._checked_at > STALE_SECONDS:
            return None
        groups = self._groups
        try:
            return [groups[key[:PREFIX_LENGTH]].answers[key] for key in keys]
        except KeyError:
            return None

    def look_up(self, keys: Sequence[str]) -> list[bytes]:
        """Each key's `FoundCost` as JSON, or `null`."""
        self._catch_up(STALE_SECONDS)
        # A key with no group may have had its first cost since the last check, so it is read but not kept.
        known, unstamped = self._groups, _Group("")
        groups = [known.get(key[:PREFIX_LENGTH], unstamped) for key in keys]
        answers = [group.answers.get(key) for key, group in zip(keys, groups, strict=True)]
        missing = [place for place, answer in enumerate(answers) if answer is None]
        fetched = self._fetch([keys[place] for place in missing], [groups[place] for place in missing])
        for place, answer in zip(missing, fetched, strict=True):
            answers[place] = answer
            if answer != MISS:
                kept = groups[place].answers
                if len(kept) >= _KEYS_PER_GROUP:
                    kept.clear()
                kept[keys[place]] = answer
        return cast("list[bytes]", answers)

    def refresh(self) -> None:
        """Take in every change that has been committed, so that a writer reads its own."""
        self._catch_up(0)

    def close(self) -> None:
        if self._shared:
            self._shared.close()

    def _fetch(self, keys: Sequence[str], groups: Sequence[_Group]) -> list[bytes]:
        if self._shared is None or len(keys) > _REDIS_BATCH:
            return read_answers(self._database, keys)
        names = [(group.stamp + key).encode() for key, group in zip(keys, groups, strict=True)]
        answers = self._shared.get(names)
        unread = [place for place, answer in enumerate(answers) if answer is None]
        found: list[bytes] = []
        for place, answer in zip(unread, read_answers(self._database, [keys[place] for place in unread]), strict=True):
            answers[place] = answer
            if answer != MISS and groups[place].stamp:
                found += names[place], answer
        self._shared.put(found)
        return cast("list[bytes]", answers)

    def _catch_up(self, max_age: float) -> None:
        with self._checking:
            now = time.monotonic()
            if now - self._checked_at < max_age:
                return
            with self._database.read() as connection:
                changed = connection.execute(select(cost_stamps).where(cost_stamps.c.serial > self._serial)).all()
            self._groups.update({row.prefix: _Group(row.stamp) for row in changed})
            self._serial = max((row.serial for row in changed), default=self._serial)
            self._checked_at = now


class _SharedCache:
    """A hash for each period, which is cheaper than an expiry for each key, and easily capped.

    After a failure Redis is left alone for a while, so that look-ups do not each wait for it.
    """

    def __init__(self, url: str) -> None:
        timeouts: dict[str, Any] = dict.fromkeys(("socket_timeout", "socket_connect_timeout"), _REDIS_TIMEOUT_SECONDS)
        self._redis = Redis(**redis_arguments(url) | timeouts, retry=Retry(NoBackoff(), 0))
        self._retry_at = -math.inf
        self._full = ""

    def get(self, names: Sequence[bytes]) -> list[bytes | None]:
        if names and time.monotonic() > self._retry_at:
            with self._tolerating_failure():
                return cast("list[bytes | None]", self._redis.hmget(_current_hash(), list(names)))
        return [None] * len(names)

    def put(self, names_and_answers: list[bytes]) -> None:
        name = _current_hash()
        if names_and_answers and name != self._full and time.monotonic() > self._retry_at:
            with self._tolerating_failure(), self._redis.pipeline() as commands:
                commands.hset(name, items=names_and_answers)
                commands.expire(name, _REDIS_PERIOD_SECONDS)
                commands.hlen(name)
                if commands.execute()[-1] >= _REDIS_ANSWERS:
                    self._full = name

    def close(self) -> None:
        self._redis.close()

    @contextmanager
    def _tolerating_failure(self) -> Iterator[None]:
        try:
            yield
        except RedisError as error:
            self._retry_at = time.monotonic() + _REDIS_RETRY_SECONDS
            _log.warning("cannot use Redis as a cache, so look-ups go to the database: %s", error)


def _current_hash() -> str:
    return f"intarsia:costs:1:{time.time() // _REDIS_PERIOD_SECONDS:.0f}"

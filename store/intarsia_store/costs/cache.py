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
from typing import cast

from redis import Redis, RedisError
from redis.backoff import NoBackoff
from redis.retry import Retry
from sqlalchemy import select

from intarsia_store.costs.answers import MISS, read_answers
from intarsia_store.costs.stamps import PREFIX_LENGTH, STALE_SECONDS
from intarsia_store.database import Database
from intarsia_store.tables.records import cost_stamps

_KEYS_PER_GROUP = 128  # half a million in all, in about 130 MB
_REDIS_LIFETIME_SECONDS = 300
_REDIS_TIMEOUT_SECONDS = 0.25
_REDIS_RETRY_SECONDS = 5
_SET_ALL = f"for i = 1, #KEYS do redis.call('SET', KEYS[i], ARGV[i], 'EX', {_REDIS_LIFETIME_SECONDS}) end"

_log = logging.getLogger(__name__)


class _Group:
    """Replaced whole when its stamp changes, so a reader that was overtaken fills one that nobody sees."""

    __slots__ = ("answers", "namespace")

    def __init__(self, stamp: str) -> None:
        self.namespace = f"intarsia:cost:1:{stamp}:"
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
        known, unstamped = self._groups, _Group("")
        groups = [known.get(key[:PREFIX_LENGTH], unstamped) for key in keys]
        answers = [group.answers.get(key, MISS) for key, group in zip(keys, groups, strict=True)]
        unread = missing = [place for place, answer in enumerate(answers) if answer is MISS]
        if self._shared:
            names = {place: groups[place].namespace + keys[place] for place in missing}
            for place, shared in zip(missing, self._shared.get(list(names.values())), strict=True):
                answers[place] = shared or MISS
            unread = [place for place in missing if answers[place] is MISS]
        for place, answer in zip(unread, read_answers(self._database, [keys[at] for at in unread]), strict=True):
            answers[place] = answer
        if self._shared:
            keep = [place for place in unread if answers[place] != MISS and groups[place] is not unstamped]
            self._shared.set([names[place] for place in keep], [answers[place] for place in keep])
        for place in missing:
            if answers[place] != MISS:
                kept = groups[place].answers
                if len(kept) >= _KEYS_PER_GROUP:
                    kept.clear()
                kept[keys[place]] = answers[place]
        return answers

    def refresh(self) -> None:
        """Take in every change that has been committed, so that a writer reads its own."""
        self._catch_up(0)

    def close(self) -> None:
        if self._shared:
            self._shared.close()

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
    """After a failure Redis is left alone for a while, so that look-ups do not each wait for it."""

    def __init__(self, url: str) -> None:
        self._redis = Redis.from_url(
            url,
            socket_timeout=_REDIS_TIMEOUT_SECONDS,
            socket_connect_timeout=_REDIS_TIMEOUT_SECONDS,
            retry=Retry(NoBackoff(), 0),
        )
        self._retry_at = -math.inf

    def get(self, names: Sequence[str]) -> Sequence[bytes | None]:
        if names and time.monotonic() > self._retry_at:
            with self._tolerating_failure():
                return cast("list[bytes | None]", self._redis.mget(names))
        return [None] * len(names)

    def set(self, names: Sequence[str], values: Sequence[bytes]) -> None:
        if names and time.monotonic() > self._retry_at:
            with self._tolerating_failure():
                self._redis.eval(_SET_ALL, len(names), *names, *values)

    def close(self) -> None:
        self._redis.close()

    @contextmanager
    def _tolerating_failure(self) -> Iterator[None]:
        try:
            yield
        except RedisError as error:
            self._retry_at = time.monotonic() + _REDIS_RETRY_SECONDS
            _log.warning("cannot use Redis as a cache, so look-ups go to the database: %s", error)

"""Each `CostCache` stands for one API process: they share nothing but the database and Redis."""

import json
import random
from contextlib import ExitStack, closing

import pytest

from intarsia.api.costs import CostReport
from intarsia_store.costs import cache as cache_module
from intarsia_store.costs.cache import CostCache
from tests.store.samples import CPU, GPU, measurement

on_servers = pytest.mark.parametrize("settings", ["postgresql+redis"], indirect=True)


@pytest.fixture
def caches(store):
    with ExitStack() as stack:
        yield [stack.enter_context(closing(CostCache(store.database, store.settings.broker_url))) for _ in range(2)]


def costs(cache, *keys):
    found = map(json.loads, cache.peek(keys) or cache.look_up(keys))
    return [each and each["cost_us"] for each in found]


def test_a_new_key_and_a_withdrawal_reach_every_process_at_once(store, caches):
    store.costs.record([measurement("abc1", device_fingerprint=GPU.fingerprint)], "job", "graph")
    assert [costs(cache, "abc1", "abc2", "new") for cache in caches] == [[10, None, None]] * 2
    store.costs.record([measurement("abc2", cost_us=0.001), measurement("new", cost_us=1e15)], "job", "graph")
    assert [costs(cache, "abc1", "abc2", "new") for cache in caches] == [[10, 0.001, 1e15]] * 2
    store.costs.withdraw(CPU.fingerprint)
    assert [costs(cache, "abc1", "abc2", "new") for cache in caches] == [[10, None, None]] * 2


def test_any_text_is_a_key_that_can_miss(store, caches):
    store.costs.record([measurement("k")], "job", "graph")
    assert costs(caches[0], "k\0", "", "a|b", '"', "\\u0000", "é", "k") == [None] * 6 + [10]


def test_caches_agree_with_the_database_after_any_changes(store, caches, monkeypatch):
    monkeypatch.setattr(cache_module, "STALE_SECONDS", 0)
    monkeypatch.setattr(cache_module, "_KEYS_PER_GROUP", 3)
    draw, keys = random.Random(0), [f"{group:03}{member}" for group in range(3) for member in range(5)]
    for step in range(40):
        rows = [measurement(key, str(step), cost_us=draw.randrange(1000) / 8) for key in draw.sample(keys, 2)]
        store.costs.record(rows, "job", "graph", since_ms=draw.choice([0, 0, 2**50]))
        asked = draw.choices(keys, k=8)
        stored = store.costs.for_graph(asked, "graph")
        expected = [min((row.cost_us for row in stored.get(key, ())), default=None) for key in asked]
        assert costs(draw.choice(caches), *asked) == expected


def test_an_answer_read_just_before_a_change_is_not_kept(store, caches, monkeypatch):
    key, (slow, other) = "0" * 64, caches

    def report(cost):
        store.costs.report(
            CostReport(device=CPU, backend="b", backend_version="1", costs=[{"key": key, "cost_us": cost}])
        )

    def overtaken(*arguments):
        monkeypatch.undo()
        answers = cache_module.read_answers(*arguments)
        report(2)
        slow.refresh()
        return answers

    report(1)
    monkeypatch.setattr(cache_module, "read_answers", overtaken)
    assert costs(slow, key) == [1]
    assert costs(slow, key) == costs(other, key) == [2]


@on_servers
def test_one_process_reads_what_another_put_in_redis(store, caches, monkeypatch):
    monkeypatch.setattr(cache_module, "_REDIS_PERIOD_SECONDS", 10**8)
    store.costs.record([measurement("k")], "job", "graph")
    assert costs(caches[0], "k") == [10]
    monkeypatch.setattr(cache_module, "read_answers", lambda _, keys: [b"null"] * len(keys))
    assert costs(caches[1], "k") == [10]


@on_servers
def test_a_withdrawal_holds_while_redis_is_down_and_after(store, caches, redis_server):
    store.costs.record([measurement("a"), measurement("b")], "job", "graph")
    assert costs(caches[0], "a") == [10]
    redis_server.stop()
    assert [costs(cache, "a", "b") for cache in caches] == [[10, 10]] * 2
    store.costs.withdraw(CPU.fingerprint)
    assert costs(caches[0], "a", "b") == [None, None]
    redis_server.start()
    assert costs(caches[1], "a", "b") == [None, None]

import pytest
from sqlalchemy import select, update

from intarsia.jobs import Outcome
from intarsia_store.costs import CostQuery
from intarsia_store.tables.records import costs
from tests.store.samples import CPU, CPU_OFFER, GPU, measurement


def test_a_measurement_comes_back_as_recorded_in_whole_nanoseconds(store):
    recorded = measurement(cost_us=12.345, spread_us=0.5, samples=9)
    store.costs.record([recorded], "job", "graph")
    assert store.costs.for_graph(["k", "absent"], "another graph") == {"k": [recorded]}
    with store.database.read() as connection:
        assert connection.execute(select(costs.c.cost_ns, costs.c.source)).one() == (12345, "measured")


def test_the_first_row_for_a_key_and_schedule_stays(store):
    store.costs.record([measurement(cost_us=10)], "first", "graph")
    store.costs.record([measurement(cost_us=5), measurement("new"), measurement("new")], "second", "graph")
    assert [row.cost_us for row in store.costs.for_graph(["k"], "graph")["k"]] == [10]
    assert store.costs.keys_recorded_by("first") == {"k"}
    assert store.costs.keys_recorded_by("second") == {"new"}


def test_a_wrong_result_binds_only_its_graph(store):
    store.costs.record([measurement(), measurement(outcome=Outcome.WRONG)], "job", "unlucky")
    assert {row.outcome for row in store.costs.for_graph(["k"], "unlucky")["k"]} == {Outcome.OK, Outcome.WRONG}
    assert {row.outcome for row in store.costs.for_graph(["k"], "other")["k"]} == {Outcome.OK}


def test_only_hangs_and_lack_of_memory_expire_and_are_then_replaced(store):
    store.costs.record([measurement(outcome, outcome=outcome) for outcome in Outcome], "old", "graph")
    assert store.costs.for_graph(list(Outcome), "graph").keys() == set(Outcome)
    with store.database.write() as connection:
        connection.execute(update(costs).values(expires_ms=costs.c.expires_ms - 48 * 3_600_000))
    expired = {Outcome.CRASHED, Outcome.HUNG, Outcome.OUT_OF_MEMORY}
    assert store.costs.for_graph(list(Outcome), "graph").keys() == set(Outcome) - expired

    store.costs.record([measurement(Outcome.HUNG), measurement(Outcome.UNSUPPORTED)], "new", "graph")
    revived, refused = store.costs.best([Outcome.HUNG, Outcome.UNSUPPORTED])
    assert (revived.cost_us, refused) == (10, None)
    assert store.costs.under([Outcome.HUNG], "graph")[0].expires_at is None


def test_a_wrong_row_keeps_the_loosest_tolerance_that_it_missed(store):
    for tolerance in (1e-9, 1e-4, 1e-6):
        store.costs.record([measurement(outcome=Outcome.WRONG, tolerance=tolerance)], "job", "graph")
    assert [row.tolerance for row in store.costs.for_graph(["k"], "graph")["k"]] == [1e-4]


def test_a_keys_cost_is_its_fastest_correct_schedule(store):
    rows = [measurement("k", "a", cost_us=7), measurement("k", "b", cost_us=3), measurement("k", "c", Outcome.CRASHED)]
    store.costs.record([*rows, measurement("bad", outcome=Outcome.UNSUPPORTED)], "job", "graph")
    misses = [f"miss {number}" for number in range(6000)]
    *absent, best, bad, again = store.costs.best([*misses, "k", "bad", "k"])
    assert (best.cost_us, bad, again) == (3, None, best)
    assert absent == [None] * 6000


def test_a_crashs_raw_output_can_be_stored(store):
    store.costs.record([measurement(outcome=Outcome.CRASHED, detail="a\0b")], "job", "graph")
    assert store.costs.for_graph(["k"], "graph")["k"][0].detail == "a\ufffdb"


@pytest.fixture
def filled(store):
    store.workers.announce("worker", "pool", CPU_OFFER)
    rows = [
        measurement("a", ops="ConvTranspose"),
        measurement("b", ops="Conv+Relu", backend="openvino"),
        measurement("c", ops="Add+Conv", device_fingerprint=GPU.fingerprint, outcome=Outcome.CRASHED),
    ]
    store.costs.record(rows, "job", "graph")
    return store


def test_filters(filled):
    def keys(**filters):
        return "".join(cost.key for cost in filled.costs.find(CostQuery(**filters)).items)

    assert keys() == "cba"
    assert keys(op="Conv") == "cb"
    assert keys(op="%") == keys(backend="' OR 1=1 --") == keys(key="\0") == ""
    assert keys(backend="openvino") == "b"
    assert keys(outcome="crashed") == "c"
    assert keys(device="cpu") == keys(device=CPU.fingerprint) == "ba"


def test_pages_neither_skip_nor_repeat_while_rows_arrive(filled):
    first = filled.costs.find(CostQuery(limit=2))
    filled.costs.record([measurement("d")], "job", "graph")
    second = filled.costs.find(CostQuery(limit=2, cursor=first.next_cursor))
    assert [cost.key for cost in first.items + second.items] == ["c", "b", "a"]
    assert second.next_cursor is None


def test_shapes_and_types_match_whole_and_page_on(store):
    image, other = {"shapes": [[1, 64, 56, 56]], "signature": "float16[1,64,56,56]"}, {"shapes": [[64, 56], [1]]}
    store.costs.record([measurement(f"{n:02}", **(other if n % 3 else image)) for n in range(30)], "job", "graph")
    for filters in ({"shape": "1x64x56x56"}, {"shape": "[1, 64, 56, 56]", "op": "relu"}, {"dtype": "float16"}):
        first = store.costs.find(CostQuery(limit=7, **filters))
        second = store.costs.find(CostQuery(limit=7, cursor=first.next_cursor, **filters))
        assert [int(cost.key) for cost in first.items + second.items] == list(range(27, -1, -3))
        assert second.next_cursor is None
    for filters in ({"shape": "56,56"}, {"dtype": "float"}, {"shape": "64,56", "dtype": "float16"}):
        assert store.costs.find(CostQuery(**filters)).items == []


def test_a_row_whose_many_shapes_fill_its_filter_is_not_taken_for_a_match(store):
    crowded = [measurement(f"crowded{n}", shapes=[[size] for size in range(200)]) for n in range(9)]
    store.costs.record([measurement("a", shapes=[[7, 7]]), *crowded], "job", "graph")
    assert [cost.key for cost in store.costs.find(CostQuery(shape="7,7", limit=1)).items] == ["a"]


def test_a_cost_model_gets_the_timings_of_its_own_target_newest_first(store):
    store.workers.announce("worker", "pool", CPU_OFFER)
    store.costs.record([measurement("a", features={"flops": 8}), measurement("b", outcome=Outcome.WRONG)], "job", "g")
    store.costs.record([measurement("c", cost_us=2.5)], "later", "g")
    store.costs.record([measurement("d", threads=2)], "later", "g")
    newest, target = store.costs.targets(newest_first=True)
    found = [(each.key, each.job_id, each.cost_us, each.features) for each in store.costs.samples(target)]
    assert (newest.threads, found) == (2, [("c", "later", 2.5, {}), ("a", "job", 10, {"flops": 8})])


def test_revalidation_spares_a_row_that_was_replaced_meanwhile(store):
    kept, dropped, replaced = (measurement(key, generator_digest="old", code_digest="a") for key in "abc")
    newer = measurement("c", generator_digest="new", code_digest="b")
    store.costs.record([kept, dropped, newer], "job", "graph")
    store.costs.revalidate([kept], [dropped, replaced], "new")
    marked = kept.model_copy(update={"generator_digest": "new"})
    assert store.costs.for_graph(list("abc"), "graph") == {"a": [marked], "c": [newer]}

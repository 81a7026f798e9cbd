"""Nothing is measured twice, and no plan borrows another model's weights."""

from collections import Counter

import httpx2
import pytest

import intarsia
from intarsia.frontend.importer import import_model
from intarsia.graph.session import evaluate
from intarsia.measure.compare import worst_difference
from intarsia.tuning.cost_store import MemoryStore
from tests.support.graphs import model_of, random_feeds, saved, small_cnn, weights
from tests.support.jobs import tune_locally, tune_remotely


def assert_gives_own_outputs(model, plan):
    graph = import_model(model, {})
    feeds = random_feeds(graph, seed=7)
    assert worst_difference(intarsia.load_plan(plan).run(feeds), evaluate(graph, feeds)).error < 1e-5


@pytest.fixture(scope="module")
def first(service, tmp_path_factory):
    folder = tmp_path_factory.mktemp("first")
    model = saved(small_cnn(), folder, external=True)
    return model, folder / "plan", tune_remotely(service, model, folder / "plan")


def test_the_result_accounts_for_itself(service, first):
    model, plan, job = first
    assert_gives_own_outputs(model, plan)
    assert job.baselines.keys() == {"onnxruntime", "openvino"}
    assert sorted(node for part in job.partitions for node in part.nodes) == sorted(
        node.name for node in import_model(model, {}).nodes
    )
    keys = [part.cost_key for part in job.partitions]
    stored = httpx2.post(f"{service.url}/v1/costs/lookup", json={"keys": keys}).json()["results"]
    assert [row["cost_us"] for row in stored] == pytest.approx([part.alone_us for part in job.partitions])


def test_the_counts_are_those_of_the_store(tmp_path):
    def tuned(body, folder):
        model = model_of(f"g (float[8,64] x) => (float[8,64] y) {{ {body} }}", w=weights(64, 64))
        return tune_locally(saved(model, tmp_path / folder), tmp_path, memory, backends=["c"], threads=1).result

    memory = MemoryStore()
    first = tuned("y = MatMul(x, w)", "product")
    assert (first.candidates, first.measured, first.cached, first.unmeasured, len(memory.rows)) == (1, 1, 0, 0, 1)
    second = tuned("p = MatMul(x, w)  y = Softmax(p)", "with a softmax")
    assert (second.measured, second.cached) == (len(memory.rows) - 1, 1) and second.measured > 0
    assert second.partitions[0].alone_us == first.partitions[0].alone_us
    assert second.outcomes == Counter(rows[0].outcome for rows in memory.rows.values())


def test_a_repeat_measures_nothing_and_gives_the_same_bytes(service, first, tmp_path):
    model, plan, job = first
    again = tune_remotely(service, model, tmp_path / "plan")
    assert (again.measured, again.raced, again.cached) == (0, False, job.measured + job.cached)
    assert (tmp_path / "plan").read_bytes() == plan.read_bytes()


def test_a_copy_with_other_names_and_weights_measures_nothing(service, first, tmp_path):
    copy = saved(small_cnn(seed=50, prefix="other/"), tmp_path)
    assert tune_remotely(service, copy, tmp_path / "plan").measured == 0
    assert_gives_own_outputs(copy, tmp_path / "plan")


def test_a_copy_in_which_only_the_weight_file_differs(service, first, tmp_path):
    copy = saved(small_cnn(seed=90), tmp_path, external=True)
    assert copy.read_bytes() == first[0].read_bytes()
    assert tune_remotely(service, copy, tmp_path / "plan").measured == 0
    assert_gives_own_outputs(copy, tmp_path / "plan")


def test_both_layouts_are_measured_and_the_chosen_ones_are_stored(service, first, tmp_path):
    job = tune_remotely(service, first[0], tmp_path / "plan", backends=["c"])
    rows = httpx2.get(f"{service.url}/v1/costs", params={"backend": "c", "limit": 500}).json()["items"]
    signatures = {
        row["signature"] for row in rows if row["ops"] == "Conv+Add+Relu" and "[1,32,12,12]" in row["signature"]
    }
    assert {"channels_last" in signature for signature in signatures} == {True, False}
    layouts = httpx2.get(f"{service.url}/v1/layouts", params={"job_id": job.id}).json()["items"]
    orders = {row["tensor"]: row["order"] for row in layouts}
    assert (orders["image"], orders["logits"]) == ([0, 1, 2, 3], [0, 1])
    assert len(orders) == len(job.partitions) + 1


def test_a_spent_budget_gives_a_right_plan_and_the_next_job_carries_on(tmp_path):
    model, memory = saved(small_cnn(), tmp_path), MemoryStore()
    for backends in ([], ["c"]):
        cut_short = tune_locally(model, tmp_path, memory, budget=0, backends=backends)
        assert cut_short.result.budget_exhausted and not memory.verdicts
        assert cut_short.result.outcomes.get("ok", 0) == 0
        assert_gives_own_outputs(model, cut_short.plan)
    assert {part.alone_us for part in cut_short.result.partitions} == {None}
    finished = tune_locally(model, tmp_path, memory, backends=["c"]).result
    assert (finished.raced, finished.budget_exhausted) == (True, False)
    assert {part.cost_source for part in finished.partitions} == {"measured"}
    memory.verdicts.clear()
    assert tune_locally(model, tmp_path, memory, backends=["c"]).result.measured == 0


def test_a_budget_that_ends_before_any_plan_is_raced_says_so(tmp_path):
    layers = " ".join(f"x{n + 1} = MatMul(x{n}, w{n})" for n in range(12))  # too many kernels to compile unmeasured
    model = model_of(
        f"g (float[1,4] x0) => (float[1,16] x12) {{ {layers} }}", **{f"w{n}": weights(n + 4, n + 5) for n in range(12)}
    )
    result = tune_locally(saved(model, tmp_path), tmp_path, budget=0, backends=["c", "onnxruntime"], threads=1).result
    assert [part.rule_name for part in result.partitions] == ["onnxruntime.model"]
    assert any(note.startswith("The budget ended before a partitioned plan") for note in result.notes)
    assert not any("beat" in note for note in result.notes)


def test_a_similar_shape_starts_from_the_last_winner_and_tries_fewer_schedules(tmp_path):
    def tried(rows, memory):
        model = model_of(f"g (float[{rows},512] x) => (float[] y) {{ y = MatMul(x, w) }}", w=weights(512, 192))
        result = tune_locally(saved(model, tmp_path), tmp_path, memory, backends=["c"], threads=1).result
        return memory.rows[result.partitions[0].cost_key]

    memory = MemoryStore()
    cold = tried(168, memory)
    winner = min(cold, key=lambda row: row.cost_us)
    warm = tried(336, memory)
    assert warm[0].schedule == winner.schedule
    assert len(warm) < len(cold)


def test_a_strict_tolerance_does_not_spoil_later_jobs(service, tmp_path):
    model = saved(model_of("g (float[3,77] x) => (float[3,77] y) { y = Erf(x) }"), tmp_path)
    strict = tune_remotely(service, model, tmp_path / "plan", backends=["c"], tolerance=1e-12)
    usual = tune_remotely(service, model, tmp_path / "plan", backends=["c"])
    assert [job.partitions[0].backend for job in (strict, usual)] == ["onnxruntime", "c"]

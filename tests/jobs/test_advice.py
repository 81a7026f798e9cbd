"""The cost model, on made-up costs whose law is known, and what it has a job measure."""

import subprocess
import sys

import numpy as np
import pytest

from intarsia.frontend.importer import import_model
from intarsia.jobs import Outcome
from intarsia.measure.features import family_of, features_of
from intarsia.tuning.advice import Advisor
from intarsia.tuning.cost_model import CostModel
from intarsia.tuning.planner import Planner
from intarsia.tuning.records import Cost, CostSample, Round, schedule_text
from intarsia.tuning.regression import roofline_us
from tests.support.graphs import model_of, saved, weights
from tests.support.jobs import workload_of

SCHEDULES = [{"rows": rows} for rows in (4, 6, 8, 12, 14)] + [{"rows": 4, "strip": strip} for strip in (16, 32, 64)]


def product(rows, columns=256, depth=256):
    return {
        **{"version": 1, "family:product": 1, "stride": 1, "rows": rows, "columns": columns, "depth": depth},
        **{"type:float32": 4 * (rows + columns) * depth},
        **{"flops": 2 * rows * columns * depth, "weight_bytes": 4 * columns * depth},
        **{"input_bytes": 4 * rows * depth, "output_bytes": 4 * rows * columns},
    }


def law(features):
    """A formula, and a penalty that no formula of ours has."""
    return (3 + features["flops"] / 40_000 + features["weight_bytes"] / 5000) * (
        1.5 if features["columns"] < 100 else 1
    )


def sample(features, cost, schedule=None, job="earlier"):
    return CostSample(str(features), schedule_text(schedule or {}), job, "MatMul", [], features, cost)


def test_it_predicts_sizes_that_it_never_saw_far_better_than_the_bare_formula():
    draw = np.random.default_rng(0)
    seen = [product(*(2 ** draw.uniform(4, 9, 3)).astype(int).tolist()) for _ in range(120)]
    model = CostModel([sample(each, law(each) * draw.normal(1, 0.03), job=str(n % 5)) for n, each in enumerate(seen)])
    unseen = [product(32), product(64), product(4096), product(200, columns=40), product(1500, 1536, 384)]
    assert model.predict(unseen) == pytest.approx(list(map(law, unseen)), rel=0.1)
    assert all(roofline_us(each) < 0.6 * law(each) for each in unseen)
    assert 0 < np.median([abs(us / row.cost_us - 1) for row, us in model.held_out]) < 0.1
    assert (model.support(unseen[0]), model.support({"family:pool": 1})) == (120, 0)


ROW_COUNTS = (16, 24, 32, 48, 64, 96, 128, 192)


def test_an_odd_cost_does_not_distort_a_far_larger_kernel():
    rows = [sample(product(n), law(product(n)) * (4 if n == 192 else 1)) for n in ROW_COUNTS]
    large = product(4096, 2048, 2048)
    assert CostModel(rows).predict([large]) == pytest.approx([law(large)], rel=0.25)


def test_each_type_has_its_own_speed():
    def typed(rows, name):
        return product(rows) | {"type:float32": 0, f"type:{name}": 1000}

    speeds = {"float32": 1, "int8": 4}
    model = CostModel([sample(typed(n, name), law(product(n)) / speeds[name]) for n in ROW_COUNTS for name in speeds])
    expected = [law(product(80)) / speed for speed in speeds.values()]
    assert model.predict([typed(80, name) for name in speeds]) == pytest.approx(expected, rel=0.1)


def test_costs_from_a_slow_spell_do_not_pass_for_slow_kernels():
    calm = [sample(product(n) | {"gauge_us": 100}, law(product(n))) for n in ROW_COUNTS]
    slowed = [sample(product(n, 2048) | {"gauge_us": 200}, 1.65 * law(product(n, 2048))) for n in ROW_COUNTS[:5]]
    assert CostModel(calm + slowed).predict([product(40, 2048)]) == pytest.approx([law(product(40, 2048))], rel=0.05)


@pytest.mark.parametrize("detailed", range(0, 17, 2))
def test_features_on_some_rows_never_leave_the_model_with_too_few(detailed):
    rows = [sample(product(n), law(product(n)))._replace(shapes=[[n, 256], [256, 256], [n, 256]]) for n in range(8, 24)]
    rows[detailed:] = [
        row._replace(features={"flops": 1} if place % 2 else {}) for place, row in enumerate(rows[detailed:])
    ]
    assert len(CostModel(rows).best) == (16 if detailed < 8 else detailed)


def test_features_of_another_version_and_whole_models_teach_nothing():
    rows = [sample(product(8) | {"version": 0}, 1), sample({"version": 1, "baseline": 1}, 1)]
    assert CostModel(rows).predict([product(8)]) == [roofline_us(product(8))]


def test_features_count_the_work_that_is_done(tmp_path):
    text = """g (int64[2,5] ids, float[1,8,6,6] x) => (float[] e, float[] y) {
        e = Gather(table, ids)  c = Conv <group=8, strides=[2,2]> (x, w)  y = Tanh(c) }"""
    graph = import_model(saved(model_of(text, table=weights(1000, 4), w=weights(8, 1, 3, 3)), tmp_path), {})
    gather, conv = (features_of(graph.extract(nodes), {}) for nodes in ([0], [1, 2]))
    assert (family_of(gather), gather["weight_bytes"]) == ("elementwise", 2 * 5 * 4 * 4)
    expected = {"flops": 2 * 32 * 9, "rows": 4, "columns": 8, "depth": 9, "slow_elements": 32, "op:Tanh": 1}
    assert (family_of(conv), {name: conv[name] for name in expected}) == ("depthwise convolution", expected)


@pytest.fixture
def workload(tmp_path):
    text = "g (float[128,256] x) => (float[] y) { p = MatMul(x, w)  y = Relu(p) }"
    return workload_of(saved(model_of(text, w=weights(256, 256)), tmp_path), tmp_path, backends=["c", "onnxruntime"])


def test_fewer_schedules_are_tried_as_other_jobs_costs_arrive(workload):
    (item,) = workload.open(Planner).catalog([]).at("c", 0b11)

    def tried(row_counts, own=False, schedules=SCHEDULES, ideal=lambda rows: 12.9):
        rows = [sample(product(n), 100 + 5 * abs(s["rows"] - ideal(n)), s) for n in row_counts for s in SCHEDULES]
        advisor = Advisor(workload)
        advisor.learn("c", rows, {row.key for row in rows if own})
        return advisor.shortlist(item, schedules)

    near, best = (64, 96, 160, 256), [{"rows": 12}, {"rows": 14}]
    assert tried([]) == tried([4]) == SCHEDULES
    assert tried([64]) == tried(near, own=True) == [*best, *SCHEDULES[:2], *SCHEDULES[5:7]]
    assert tried(near) == best[:1]
    assert sorted(each["rows"] for each in tried(near, ideal=lambda rows: 12 if rows < 128 else 14)) == [12, 14]
    assert {"novel": 1} in tried(near, schedules=[*SCHEDULES, {"novel": 1}])


def test_a_rival_is_skipped_only_if_it_is_known_to_be_hopeless(workload):
    planner = workload.open(Planner)
    first = planner.next_round(Round.FIRST_COVERS, [], {}).missing
    costs = {item.key: Cost(Outcome.OK, 100) for item in first}
    (fused,) = planner.catalog([]).at("c", 0b11)
    rivals = planner.next_round(Round.RIVALS, [], costs).missing
    (alone,) = (item for item in rivals if (item.backend, item.nodes) == (fused.backend, (0,)))

    def is_measured(us_for_each_row, row_counts=(64, 96, 160, 256), repeated=False):
        advisor, relu = Advisor(workload), {"version": 1, "family:elementwise": 1, "input_bytes": 1 << 17}
        advisor.learn("c", [*(sample(product(n), us_for_each_row * n) for n in row_counts), sample(relu, 5)], ())
        return alone in advisor.promising(rivals, costs, repeated)

    assert [is_measured(0.5), is_measured(3), is_measured(3, [64]), is_measured(0.5, repeated=True)] == [
        True,
        False,
        True,
        False,
    ]


def test_a_job_imports_the_models_libraries_only_to_fit():
    script = "import sys, intarsia.tasks.steps; sys.exit(bool({'sklearn', 'scipy'} & sys.modules.keys()))"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0

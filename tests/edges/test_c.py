"""Generated C behaves as the reference does on edge values, in every op and under every family of schedules."""

import numpy as np
import pytest

from intarsia.backends.registry import get_backend
from intarsia.devices.cpu import supports
from intarsia.kernels.c.templates import TEMPLATES, read_schedule
from intarsia.kernels.lowering import LOWERERS
from intarsia.layout.order import channels_last
from tests.edges import values
from tests.edges.suites import CPU_ONLY, GENERATED, Formula, Suite, suite
from tests.kernels.families import FAMILIES
from tests.support.kernels import cpu_target, run_region

C = get_backend("c")


def assert_right(case, **options):
    assert not case.errors(run_region(case.graph, case.feeds, **options)), options


def kinds_of_schedule(graph, layouts):
    """One of the offered schedules for each set of options, and for each of Winograd's variants."""
    schedules = C.schedules(graph, layouts, cpu_target()).schedules
    return list({(*sorted(schedule), schedule.get("winograd")): schedule for schedule in reversed(schedules)}.values())


def family_case(name):
    random = np.random.default_rng(13)
    graph, layouts = FAMILIES[name][0](random)
    shapes = {name: graph.types[name].dims for name in graph.inputs}
    feeds = {
        name: (values.image if len(shape) == 4 else values.matrix)(shape, random) for name, shape in shapes.items()
    }
    if name == "pools":  # the reference's maximum keeps or drops a NaN by its place in the window
        feeds = {"x": np.where(np.isnan(feeds["x"]), 0, feeds["x"])}
    return Suite(graph, feeds, dict.fromkeys(graph.outputs, Formula(name, "terms"))), layouts


def scheduled_cases():
    return {name: family_case(name) for name in FAMILIES if name != "attention"} | {
        "attention": (suite("attention"), {}),
        "zeroing attention": (suite("zeroing attention"), {}),
        "softmax": (suite("softmax of rows"), {}),
    }


def test_the_suites_hold_every_op():
    from_sizes = {"Range", "ConstantOfShape"}  # they read no values, and the import folds them at fixed sizes
    held = {node.kind for name in GENERATED + CPU_ONLY for node in suite(name).graph.nodes}
    assert held == set(LOWERERS) - from_sizes


@pytest.mark.parametrize("name", GENERATED + CPU_ONLY)
def test_each_suite(name):
    assert_right(suite(name))


@pytest.mark.processor
@pytest.mark.parametrize("isa", ["avx2", "baseline"])
@pytest.mark.parametrize("name", ["softmax of rows", "pointwise_fusions"])
def test_products_round_with_other_instruction_sets(name, isa):
    if not supports(isa):
        pytest.skip(f"needs {isa}")
    assert_right(suite(name), target=cpu_target(isa=isa))


def test_pools_keep_a_nan_in_their_own_windows():
    images = suite("images")
    for output in (name for name, formula in images.formulas.items() if "MaxPool" in formula.text):
        case, layouts = images.only([output]), dict.fromkeys(["x", output], channels_last(4))
        for schedule in kinds_of_schedule(case.graph, layouts):
            result = run_region(case.graph, case.feeds, layouts, schedule)[output]
            np.testing.assert_array_equal(result, case.formulas[output].exact(**case.feeds))


def test_every_family_of_schedules():
    reached = set()
    for case, layouts in scheduled_cases().values():
        for schedule in kinds_of_schedule(case.graph, layouts):
            assert_right(case, layouts=layouts, schedule=schedule)
            reached.add(read_schedule(schedule)[0])
    assert reached == set(TEMPLATES)


def test_a_wrong_small_value_beside_large_ones_is_found():
    case = suite("softmax of rows")
    results = {name: np.where(value < 1e-30, np.float32(0), value) for name, value in case.expected.items()}
    assert not case.errors(case.expected)
    assert len(case.errors(results)) == len(case.formulas)

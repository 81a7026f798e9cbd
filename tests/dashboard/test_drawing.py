import itertools
import random

import pytest

from intarsia.errors import BadInputError
from intarsia.jobs import CollectiveReport, ConversionReport
from intarsia_service.drawing.dot import lay_out
from intarsia_service.drawing.levels import MAX_UNITS, sketch_level
from tests.dashboard.plans import chain, partition, plan_of

LAST = [0, 2, 3, 1]
PLAIN = [0, 1, 2, 3]


def level(plan, collectives=(), partition=None, start=0, stop=None):
    return sketch_level(plan, collectives, partition, start, stop)


def edges(drawing):
    names = [f"p{box.start}" if box.kind == "partition" else box.title for box in drawing.boxes]
    return {(names[arrow.source], names[arrow.target]) for arrow in drawing.arrows}


def test_a_conversion_lies_only_on_the_edges_that_need_it():
    there = ConversionReport(tensor="t0", source=PLAIN, target=LAST, cost_us=2)
    back = ConversionReport(tensor="t3", source=LAST, target=PLAIN, cost_us=3)
    partitions = [
        partition("n0"),
        partition("n1"),
        partition("n2", layouts={"t0": LAST}, conversions=[there]),
        partition("n3", layouts={"t0": LAST, "t3": LAST}, conversions=[back]),
    ]
    drawing = level(plan_of([["x"], ["t0"], ["t0"], ["t0", "t1", "t2"]], partitions))
    assert edges(drawing) == {
        *[("x", "p0"), ("p0", "p1"), ("p1", "p3"), ("p2", "p3")],
        *[("p0", "to channels last"), ("to channels last", "p2"), ("to channels last", "p3")],
        *[("p3", "to row major"), ("to row major", "t3")],
    }
    assert [box.cost_us for box in drawing.boxes if box.kind == "conversion"] == [2, 3]


def collective(kind, tensor, *readers):
    fields = {"mesh_axis": "x", "source": "P", "target": "R", "nbytes": 1, "cost_us": 1, "cost_source": "modelled"}
    return CollectiveReport(kind=kind, tensor=tensor, readers=list(readers), **fields)


def test_a_collective_inside_a_partition_is_counted_on_it_and_drawn_within_it():
    plan, collectives = plan_of(chain(2), [partition("n0", "n1")]), [collective("all_reduce", "t0", "n1")]
    whole = level(plan, collectives).boxes[0]
    assert (whole.detail, whole.modelled) == ("1 collective inside", False)
    opened = level(plan, collectives, partition=0)
    assert {("Add", "all reduce along x"), ("all reduce along x", "Add")} < edges(opened)
    assert [box.kind for box in opened.boxes if box.modelled] == ["collective"]


def test_collectives_lie_in_order_before_their_readers():
    collectives = [
        collective("all_reduce", "t0", "n2"),
        collective("slice", "t0", "n2"),
        collective("all_gather", "t2", ""),
    ]
    assert edges(level(plan_of([["x"], ["t0"], ["t0", "t1"]]), collectives)) == {
        *[("x", "p0"), ("p0", "p1"), ("p1", "p2")],
        *[("p0", "all reduce along x"), ("all reduce along x", "slice along x"), ("slice along x", "p2")],
        *[("p2", "all gather along x"), ("all gather along x", "t2")],
    }


def test_an_opened_partition_shows_its_nodes_and_its_boundary():
    plan = plan_of(chain(4), [partition("n0"), partition("n1", "n2"), partition("n3")])
    drawing = level(plan, partition=1)
    assert [box.detail if box.kind == "node" else box.title for box in drawing.boxes] == ["n1", "n2", "t0", "t2"]
    assert {(arrow.source, arrow.target) for arrow in drawing.arrows} == {(2, 0), (0, 1), (1, 3)}
    with pytest.raises(BadInputError, match="give a number under 2"):
        level(plan, partition=1, start=2)


def test_a_plan_with_no_nodes_is_drawn():
    plan = plan_of(chain(1)).model_copy(update={"nodes": [], "partitions": [], "outputs": ["x"]})
    assert len(lay_out(level(plan)).arrows) == 1


@pytest.mark.parametrize("size", [1, 40, MAX_UNITS, 2000])
def test_any_graph_is_drawn_whole_with_no_overlap(size):
    seeded = random.Random(size)
    reads = [
        [*near, *seeded.choices(["x", f"t{seeded.randrange(i)}" if i else "x"])] for i, near in enumerate(chain(size))
    ]
    drawing = lay_out(level(plan_of(reads)))
    units = [box for box in drawing.boxes if box.backend]
    assert len(units) <= MAX_UNITS
    assert [place for box in units for place in range(box.start, box.stop)] == list(range(size))
    assert sum(box.cost_us for box in units) == 10 * size
    for index, box in enumerate(units):
        carried = {name for arrow in drawing.arrows if arrow.target == index for name in arrow.tensors}
        made = {f"t{place}" for place in range(box.start, box.stop)}
        assert carried == {name for names in reads[box.start : box.stop] for name in names} - made
    assert all(drawing.boxes[arrow.source].y < drawing.boxes[arrow.target].y for arrow in drawing.arrows)
    for a, b in itertools.combinations(drawing.boxes, 2):
        assert 2 * abs(a.x - b.x) >= a.width + b.width or 2 * abs(a.y - b.y) >= a.height + b.height

"""Each family of C schedules, on seeded odd sizes."""

import numpy as np
import pytest

from intarsia.backends.registry import get_backend
from intarsia.errors import UnsupportedError
from intarsia.kernels.c.templates import read_schedule
from intarsia.rules import enumerate_candidates, parse_spec
from tests.kernels.families import FAMILIES, attention_of
from tests.support.graphs import random_feeds
from tests.support.kernels import assert_matches_reference, cpu_target

C = get_backend("c")


def offered(graph, layouts, option):
    return [schedule for schedule in C.schedules(graph, layouts, cpu_target()).schedules if option in schedule]


@pytest.mark.parametrize("seed", [1, 2])
@pytest.mark.parametrize("family", FAMILIES)
def test_each_family_of_schedules(family, seed):
    make, option = FAMILIES[family]
    graph, layouts = make(np.random.default_rng(seed))
    schedules = offered(graph, layouts, option)
    assert schedules
    for schedule in schedules if option == "winograd" else [schedules[seed % len(schedules)]]:
        assert_matches_reference(graph, random_feeds(graph), 2e-5, layouts=layouts, schedule=schedule)


@pytest.mark.parametrize("family", ["prologue", "siblings"])
def test_the_rule_finds_the_region_whole_and_it_takes_one_launch(family):
    make, option = FAMILIES[family]
    graph, layouts = make(np.random.default_rng(1))
    found = enumerate_candidates(graph, parse_spec({"name": "c", "rule": C.rule()}))
    assert 2 ** len(graph.nodes) - 1 in [candidate.nodes for candidate in found]
    kernel = C.compile(graph, layouts, offered(graph, layouts, option)[0], cpu_target())
    assert (len(kernel.settings["stages"]), kernel.workspace_bytes) == (1, 0)


@pytest.mark.parametrize("sizes", [(3, 64, 64, 32), (4, 37, 53, 24), (1, 90, 131, 16)])
def test_attention_keeps_its_scores_out_of_the_workspace(sizes):
    graph = attention_of(*sizes)
    feeds = random_feeds(graph)
    feeds["bias"][..., 5, :] = feeds["bias"][..., -3:] = -np.inf
    schedules = offered(graph, {}, "strip")
    assert schedules
    scores_bytes = graph.types["s"].nbytes
    for schedule in schedules:
        assert_matches_reference(graph, feeds, schedule=schedule)
        whole, strips = (C.compile(graph, {}, {**schedule, "strip": n}, cpu_target()) for n in (0, schedule["strip"]))
        assert whole.workspace_bytes - strips.workspace_bytes >= 2 * scores_bytes


def test_the_rule_finds_attention_whole():
    graph = attention_of(2, 8, 8, 4)
    found = enumerate_candidates(graph, parse_spec({"name": "c", "rule": C.rule()}))
    assert "c.attention" in [candidate.rule_name for candidate in found if candidate.nodes == 2 ** len(graph.nodes) - 1]


@pytest.mark.parametrize(
    ("stored", "template"),
    [
        ({}, "ProductTemplate"),
        ({"tile": 64}, "LoopTemplate"),
        ({"span": 14}, "StencilTemplate"),
        ({"block_kb": 512, "parts": 2, "rows": 6, "vectors": 4}, "ProductTemplate"),
        ({"block_kb": 256, "blocked": True, "prefetch": False, "rows": 6, "vectors": 4}, "ProductTemplate"),
        ({"block_kb": 256, "rows": 6, "strip": 16, "tile": 16, "vectors": 4}, "AttentionTemplate"),
        ({"block_kb": 256, "rows": 7, "strip": 14, "vectors": 3, "winograd": 4}, "WinogradTemplate"),
    ],
)
def test_stored_schedules_find_their_family(stored, template):
    found, schedule = read_schedule(stored)
    assert (found.__name__, schedule.model_dump(exclude_unset=True)) == (template, stored)


@pytest.mark.parametrize("schedule", [{"row": 6}, {"span": 4, "rows": 6}, {"winograd": 3}, {"rows": 0}, {"tile": "8"}])
def test_a_mistaken_schedule_is_refused(schedule):
    with pytest.raises(UnsupportedError, match=next(iter(schedule))):
        C.source(attention_of(2, 8, 8, 4), {}, schedule, cpu_target())

"""The judge's decisions, from a bench whose checks and times are given."""

import pytest

from intarsia.errors import IntarsiaError
from intarsia.jobs import Outcome
from intarsia.measure.timing import Timing
from intarsia.tuning.judge import Judge
from intarsia.tuning.plan_bench import Check, PlanTiming
from intarsia.tuning.records import Cost, Implementation, Partition, Partitioning


def own(name):
    return Partitioning((Partition(Implementation("partition", "c", "", (0,), (), name)),))


def whole(runtime):
    return Implementation("baseline", runtime, "", (0,), (), f"{runtime} as a plan")


class ScriptedWorkload:
    """It is its own bench and planner. `times` go by a plan's key or a runtime's name; one that has none crashes."""

    def __init__(self, times, runtimes=None, wrong=()):
        self.times, self.runtimes, self.wrong, self.checked = times, runtimes or {}, wrong, []

    def open(self, tool):
        return self

    def baselines(self):
        return [(whole(name), objection) for name, objection in self.runtimes.items()]

    def last_resort(self):
        return whole("unoptimised")

    def check(self, plan, profile):
        self.checked.append(key := plan.partitions[0].key)
        return Check(1, False, "it is off") if key in self.wrong else Check(0, True, "")

    def time(self, entrants):
        names = [each if isinstance(each, str) else each.partitions[0].key for each in entrants]
        if not self.times.keys() >= set(names):
            raise IntarsiaError("it crashed")
        return [PlanTiming(Timing(self.times[name], 0, 1), {}) for name in names]


def judge_of(*script, costs=None, **more):
    judge = Judge(ScriptedWorkload(*script, **more), lambda message: None)
    judge.check_baselines(costs or {})
    return judge


def raced(judge, plan, budget_exhausted=False):
    """The winner's key and time, and the baselines' times."""
    result = judge.race(plan, budget_exhausted)
    baselines = {name: timing and timing.median_us for name, timing in result.baselines.items()}
    return result.winner.partitions[0].key, result.timing.median_us, baselines


@pytest.mark.parametrize(
    ("times", "wrong", "winner"),
    [
        ({"holder": 100, "challenger": 90}, [], "challenger"),
        ({"holder": 100, "challenger": 99}, [], "holder"),
        ({"holder": 100, "challenger": 1}, ["challenger"], "holder"),
        ({"holder": 1, "challenger": 100}, ["holder"], "challenger"),
        ({"challenger": 100}, [], "challenger"),
        ({"holder": 100}, [], "holder"),
    ],
)
def test_a_challenger_must_be_right_and_clearly_faster(times, wrong, winner):
    assert judge_of(times, wrong=wrong).duel(own("holder"), own("challenger")) == own(winner)


def test_a_plan_is_checked_once():
    workload = ScriptedWorkload({"a": 3, "b": 2, "c": 1})
    judge = Judge(workload, print)
    assert judge.duel(judge.duel(own("a"), own("b")), own("c")) == own("c")
    assert workload.checked == ["a", "b", "c"]


def test_a_faster_plan_wins_with_nothing_to_explain():
    judge = judge_of({"ours": 50, "ort": 60, "ov": 70}, {"ort": None, "ov": None})
    assert (raced(judge, own("ours")), judge.notes) == (("ours", 50, {"ort": 60, "ov": 70}), [])


def test_the_fastest_runtime_replaces_a_slower_plan_at_its_time_as_a_plan():
    judge = judge_of({"ours": 90, "ort": 70, "ov": 60, "ov as a plan": 62}, {"ort": None, "ov": None})
    assert raced(judge, own("ours")) == ("ov as a plan", 62, {"ort": 70, "ov": 60})
    assert "No partitioned plan beat ov" in judge.notes[0] and "90.0 us" in judge.notes[1]


def test_a_runtime_that_is_slower_as_a_plan_does_not_replace_it():
    judge = judge_of({"ours": 61, "ort": 60, "ort as a plan": 65}, {"ort": None})
    assert raced(judge, own("ours")) == ("ours", 61, {"ort": 60})


def test_a_wrong_or_failed_runtime_has_no_time_and_cannot_win():
    costs = {"ov as a plan": Cost(Outcome.CRASHED, detail="it died")}
    judge = judge_of({"ours": 90, "ort": 1, "ov": 1}, {"ort": None, "ov": None}, ["ort as a plan"], costs=costs)
    assert raced(judge, own("ours")) == ("ours", 90, {"ort": None, "ov": None})
    assert judge.notes == ["ort failed: it is off.", "ov failed: it died."]


def test_a_runtime_that_breaks_a_constraint_is_timed_but_cannot_win():
    judge = judge_of({"ours": 90, "ort": 60}, {"ort": "a node is pinned"})
    assert raced(judge, own("ours")) == ("ours", 90, {"ort": 60})
    assert "a node is pinned" in judge.notes[0] and "costs 30.0 us" in judge.notes[1]


@pytest.mark.parametrize(("exhausted", "cause"), [(True, "The budget ended before"), (False, "was fit to race")])
def test_a_plan_that_never_raced_is_not_said_to_have_lost(exhausted, cause):
    judge = judge_of({"ort": 60, "ort as a plan": 62}, {"ort": None})
    assert raced(judge, None, exhausted)[0] == "ort as a plan"
    (note,) = judge.notes
    assert cause in note and "beat" not in note


def test_a_plan_that_crashes_in_the_race_leaves_it_to_a_runtime():
    judge = judge_of({"ort": 60, "ort as a plan": 62}, {"ort": None})
    assert raced(judge, own("ours")) == ("ort as a plan", 62, {"ort": 60})
    with pytest.raises(IntarsiaError, match="every plan crashed"):
        raced(judge_of({}), own("ours"))


def test_the_last_resort_must_be_right_too():
    times = {"unoptimised as a plan": 500}
    assert raced(judge_of(times), None) == ("unoptimised as a plan", 500, {})
    with pytest.raises(IntarsiaError, match="no plan matches the reference: it is off"):
        raced(judge_of(times, wrong=list(times)), None)

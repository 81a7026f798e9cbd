"""Shortens a list of schedules, given those that won at similar shapes."""

from __future__ import annotations

import json
import math
from collections import Counter
from collections.abc import Sequence

from intarsia.backends.protocol import Schedule
from intarsia.jobs import Measurement

_FURTHEST = math.log(4)  # along any axis
_NEIGHBOURS = 3
_KEPT_OF_EACH_SORT = 2


def shortlist(schedules: Sequence[Schedule], shapes: list[list[int]], winners: Sequence[Measurement]) -> list[Schedule]:
    """The schedule most like each near winner, then the backend's own favourites of each sort.

    Schedules that set the same options are of one sort. With no winner near, all stay.
    """
    near = sorted((_distance(shapes, row.shapes), row.key, row.schedule) for row in winners)[:_NEIGHBOURS]
    models = [json.loads(schedule) for distance, _, schedule in near if distance <= _FURTHEST]
    if not models:
        return list(schedules)
    places = range(len(schedules))
    kept = [max(places, key=lambda place: _likeness(schedules[place], model)) for model in models]
    seen = Counter[frozenset[str]]()
    for place, schedule in enumerate(schedules):
        seen[frozenset(schedule)] += 1
        if seen[frozenset(schedule)] <= _KEPT_OF_EACH_SORT:
            kept.append(place)
    return [schedules[place] for place in dict.fromkeys(kept)]


def _distance(ours: list[list[int]], theirs: list[list[int]]) -> float:
    """By the first operand and the last result. What lies between them varies with the epilogue."""
    if not (ours and theirs) or any(len(ours[end]) != len(theirs[end]) for end in (0, -1)):
        return math.inf
    pairs = zip(ours[0] + ours[-1], theirs[0] + theirs[-1], strict=True)
    return max((abs(math.log(max(a, 1) / max(b, 1))) for a, b in pairs), default=0)


def _likeness(schedule: Schedule, model: Schedule) -> tuple[bool, int]:
    return schedule.keys() == model.keys(), sum(model.get(name) == value for name, value in schedule.items())

"""A constraint that is ready for use by any number of requests."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ferrule.constraints.backends import Matcher, Translation
from ferrule.constraints.closing.planner import Plan, make_plan
from ferrule.constraints.closing.tracker import Tracker
from ferrule.constraints.spec import ConstraintError, Spec
from ferrule.model.pieces import Pieces


@dataclass(frozen=True)
class Compiled:
    spec: Spec
    translation: Translation
    new_matcher: Callable[[], Matcher]
    start: Tracker | None  # None if answers cannot be closed
    shortest: Plan | None
    seconds_to_start: float

    @classmethod
    def of(
        cls,
        spec: Spec,
        translation: Translation,
        new_matcher: Callable[[], Any],
        pieces: Pieces,
        seconds_to_start: float,
    ) -> Compiled:
        start = shortest = None
        if translation.outline:
            start = Tracker.at_start(translation.outline)
            if not (shortest := make_plan(start, pieces, new_matcher().allows)):
                raise ConstraintError("no text was found that satisfies it and that this model can write")
        return cls(spec, translation, new_matcher, start, shortest, seconds_to_start)

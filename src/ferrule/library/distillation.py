"""Learns a job from a teacher: first a random sample, and then the rows that it doubts, for as long as that pays."""

from __future__ import annotations

import asyncio
import math
import threading
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager, closing
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from statistics import fmean

import numpy as np

from ferrule.core.concurrency import map_in_order
from ferrule.core.errors import StartupError
from ferrule.core.types import Json
from ferrule.extraction.calibration import LEAST_EXAMPLES
from ferrule.extraction.evaluation.precision.check import NEVER, confidence_of
from ferrule.extraction.evaluation.precision.sampling import Split, outcomes_of
from ferrule.extraction.evaluation.precision.thresholds import least_accepted
from ferrule.extraction.examples import Example
from ferrule.extraction.folder import read_tuned
from ferrule.extraction.on_pages import Extract
from ferrule.extraction.task import Task
from ferrule.extraction.teacher import Teacher
from ferrule.library.extractor import Extractor
from ferrule.library.tuning.destination import Destination
from ferrule.library.tuning.limits import Limits
from ferrule.library.tuning.tuner import Tuner, tuning_runtime

_MOST_FIRST = 2000
_MOST_SAMPLED = 2 / 3  # of a job
_POOL_ROWS, _POOL_CHARACTERS = 20_000, 2_000_000  # among which the doubtful rows are sought
_USABLE_ERRORS = 0.7  # the share of the allowed errors that is left after the check's margin


@dataclass(frozen=True)
class Plan:
    """How many random rows the teacher labels."""

    rows: int  # of the job
    precision: float
    first: int  # to learn from
    steering: int  # to tell how many rows are doubtful
    checked: int

    @classmethod
    def of(cls, rows: int, precision: float, budget: int | None, learns: bool) -> Plan:
        """A check's margin falls with the root of its size, and costs calls in step with the job's."""
        calls = min(budget or rows, rows)
        first = min(math.ceil(5 * math.sqrt(rows)), _MOST_FIRST, calls // 2) if learns else 0
        checked = max(math.ceil(0.8 * rows ** (2 / 3)), 4 * least_accepted(precision))
        checked = min(checked, calls - first)
        return cls(rows, precision, first, min(checked // 2, calls - first - checked) if learns else 0, checked)

    def pays(self, budget: int | None, learns: bool) -> bool:
        """Otherwise the teacher may as well answer every row."""
        if learns and self.first < LEAST_EXAMPLES:
            return False
        is_short = budget is not None and budget < self.rows
        return is_short or self.first + self.steering + self.checked <= _MOST_SAMPLED * self.rows


@dataclass
class Distillation:
    task: Task
    teacher: Teacher
    plan: Plan
    folder: Path
    settings: Json  # of the engine, with its model
    encoder: str
    notify: Callable[[str], object]

    async def run(
        self,
        draw: Callable[[int], Awaitable[list[Example]]],
        open_student: Callable[[], AbstractAsyncContextManager[Extract]],
        minutes: float,
    ) -> None:
        """`draw` gives that many random rows, the same ones first, and none of those that will be checked."""
        plan, teacher, seconds = self.plan, self.teacher, minutes * 60
        first = await draw(plan.first)
        self.notify(f"{teacher.model} labels {len(first)} random rows.")
        await self._require_answers(first[: 2 * LEAST_EXAMPLES])
        await self._labelled(first)
        room = int(_POOL_CHARACTERS / fmean(len(each.text) for each in first))
        drawn = await draw(plan.first + plan.steering + max(min(_POOL_ROWS, room), 4 * plan.first))
        steering, pool = drawn[plan.first : plan.first + plan.steering], drawn[plan.first + plan.steering :]
        fewest_doubtful = math.inf
        while True:
            examples = await self._labelled([*first, *(each for each in pool if teacher.has_been_asked(each.text))])
            started = time.monotonic()
            await self._train(examples, seconds / 2)
            seconds -= (spent := time.monotonic() - started)
            async with open_student() as extract:
                doubtful = await self._doubtful(pool, steering, extract)
            # Only rows that would go to the teacher in any case are worth their call.
            count = int(min(len(examples), len(doubtful) / 2, (teacher.calls_left - plan.checked) / 2))
            if count < len(examples) / 3 or len(doubtful) >= fewest_doubtful or seconds < spent / 2:
                return
            fewest_doubtful = len(doubtful)
            self.notify(f"{teacher.model} labels the {count} least sure of {len(doubtful)} doubtful rows.")
            await self._labelled(doubtful[:count])

    async def _require_answers(self, rows: Sequence[Example]) -> None:
        """Before many calls are paid for."""
        if not rows:
            raise StartupError("None of the sampled rows can be read; run without --teacher to see why.")
        if 4 * (count := len(await self._labelled(rows))) < len(rows):
            errors = (each.error for each in await outcomes_of(rows, self.teacher.extract))
            why = next(filter(None, errors), "its values are not in the texts")
            raise StartupError(f"Only {count} of {len(rows)} answers can be learnt: {why}. --overwrite asks again.")

    async def _labelled(self, rows: Sequence[Example]) -> list[Example]:
        return [each for each in await map_in_order(rows, self.teacher.example, self.teacher.at_once) if each]

    async def _doubtful(self, pool: Sequence[Example], steering: Sequence[Example], extract: Extract) -> list[Example]:
        """Those that the check will probably leave to the teacher, the least sure first.

        Random rows tell that better than the calibration does, since the examples are mostly hard ones.
        """
        trial = await self.teacher.check(steering, await outcomes_of(steering, extract), self.plan.precision)
        wrong = sorted((row.confidence for row in trial.rows if row.verdict != "right"), reverse=True)
        threshold = max(wrong[int(_USABLE_ERRORS * (1 - self.plan.precision) * len(steering)) :], default=NEVER)
        rows = list({each.text: each for each in pool if not self.teacher.has_been_asked(each.text)}.values())
        confidences = np.array([confidence_of(each) for each in await outcomes_of(rows, extract)])
        return [rows[index] for index in np.argsort(confidences, kind="stable")[: (confidences <= threshold).sum()]]

    async def _train(self, examples: list[Example], seconds: float) -> None:
        self.notify(f"Learning from {len(examples)} of its answers.")
        if not all(map(find_spec, ("torch", "transformers", "peft"))):
            return await asyncio.to_thread(self._fit, examples)
        limits = Limits(time.monotonic() + seconds, threading.Event(), shows_progress=True)
        try:
            await asyncio.to_thread(self._tune, examples, limits)
        finally:
            limits.stop.set()

    def _tune(self, examples: list[Example], limits: Limits) -> None:
        with (
            closing(tuning_runtime(self.settings)) as runtime,
            closing(Tuner(self.task, Split(examples, [], None), runtime, self.encoder, lambda line: None)) as tuner,
        ):
            report = tuner.run(Destination(self.folder, overwrites=True), limits)
        mark_learnt(self.folder, None)
        if recipe := report.get("recipe"):  # the later rounds need not choose again
            self.encoder = recipe["encoder"]

    def _fit(self, examples: list[Example]) -> None:
        rows = [{"text": each.text, "data": each.data, "labelled_by": each.labelled_by} for each in examples]
        with Extractor(self.task.schema, locale=self.task.locale, encoder=self.encoder, **self.settings) as extractor:
            extractor.fit(rows).save(self.folder, overwrite=True)
        mark_learnt(self.folder, None)


def mark_learnt(folder: Path, job: str | None) -> None:
    """None stands for a round after which more may come."""
    tuned = read_tuned(folder)
    tuned.having(training=tuned.manifest.training | {"job": job}).write_manifest()

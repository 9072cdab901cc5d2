"""A costly model behind a URL. Each of its answers is added to a file as it comes, so that none is paid for twice."""

from __future__ import annotations

import asyncio
import hashlib
import json
import math
import os
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import BinaryIO
from weakref import WeakValueDictionary

from ferrule.client.remote import Remote
from ferrule.core.concurrency import map_in_order
from ferrule.core.errors import Unavailable
from ferrule.core.settings import USUAL_CONCURRENCY
from ferrule.core.types import Json
from ferrule.extraction.evaluation.precision.check import Check
from ferrule.extraction.evaluation.precision.sampling import check_of
from ferrule.extraction.evidence import evidence_of
from ferrule.extraction.examples import Example, checked_record
from ferrule.extraction.exports import Unusable
from ferrule.extraction.models.encoders import Encoders
from ferrule.extraction.models.remote import RemoteBackend
from ferrule.extraction.outcome import Failure, Outcome
from ferrule.extraction.pipeline import Pipeline
from ferrule.extraction.record import Record
from ferrule.extraction.task import Task
from ferrule.extraction.training.fitting import fit
from ferrule.values.errors import Unparsed
from ferrule.values.fields import Parsed

SOURCE = "teacher"
OVER_BUDGET = "the teacher's budget is spent"


@dataclass(frozen=True, kw_only=True)
class TeacherSettings:
    url: str
    model: str | None = None
    api_key: str | None = None
    budget: int | None = None  # in calls
    at_once: int = USUAL_CONCURRENCY
    max_tokens: int | None = None
    thinking: bool | None = None


class _OverBudget(Unavailable):
    pass


class _CountingBackend(RemoteBackend):
    calls, budget = 0, math.inf

    async def _ask(self, path: str, body: Json) -> Json:
        if self.calls >= self.budget:
            raise _OverBudget
        self.calls += 1
        return await super()._ask(path, body)


class Teacher:
    """Use it on one event loop, within `remembering`."""

    def __init__(self, task: Task, pipeline: Pipeline, backend: _CountingBackend, digest: str, at_once: int) -> None:
        """`digest` is of all that a user can change about an answer."""
        self._task, self._pipeline, self._backend = task, pipeline, backend
        self.model, self.digest, self.at_once = backend.model, digest, at_once
        self._places = asyncio.Semaphore(at_once)
        self._offsets: dict[bytes, int] = {}  # in the file, by text
        self._turns = WeakValueDictionary[str, asyncio.Lock]()
        self._file: BinaryIO

    @property
    def calls(self) -> int:
        """With those of earlier runs."""
        return self._backend.calls

    @property
    def calls_left(self) -> float:
        return max(self._backend.budget - self.calls, 0)

    @contextmanager
    def remembering(self, path: Path, forgets_failures: bool) -> Iterator[None]:
        with path.open("a+b") as self._file:
            self._file.seek(0)
            offset, line = 0, b"\n"
            for line in self._file:
                with suppress(ValueError, LookupError, TypeError, AttributeError):  # cut by a crash, or another's
                    if (entry := json.loads(line))["asked_with"] == self.digest:
                        self._backend.calls = max(self.calls, entry["calls"])
                        if self._is_usable(entry, forgets_failures):
                            self._offsets[_key(entry["text"])] = offset
                offset += len(line)
            if not line.endswith(b"\n"):
                self._file.write(b"\n")
            yield

    def has_been_asked(self, text: str) -> bool:
        return _key(text) in self._offsets

    async def extract(self, text: str) -> Outcome:
        """Raises only what would fail the other texts too."""
        async with self._turns.setdefault(text, asyncio.Lock()):
            if not self.has_been_asked(text):
                try:
                    async with self._places:
                        self._add(text, await self._pipeline.extract(text))
                except _OverBudget:
                    return Outcome(error=OVER_BUDGET)
        self._file.seek(self._offsets[_key(text)])
        return self._outcome(json.loads(self._file.readline()))

    async def example(self, unlabelled: Example) -> Example | None:
        """None if it gives no answer that can be taught."""
        if (found := await self.extract(unlabelled.text)).error is None:
            with suppress(Unusable):
                data = checked_record(unlabelled.text, found.data, self._task.record)
                return replace(unlabelled, data=data, labelled_by=self.model)
        return None

    async def check(self, rows: Sequence[Example], outcomes: Sequence[Outcome], precision: float) -> Check:
        """Of an extractor's outcomes for these rows, against its own answers."""
        answers = await map_in_order([each.text for each in rows], self.extract, self.at_once)
        labels = [replace(row, data=own.data, labelled_by=self.model) for row, own in zip(rows, answers, strict=True)]
        unanswered = {index for index, own in enumerate(answers) if own.error is not None or own.warnings}
        return check_of(labels, outcomes, precision, unanswered=unanswered)

    def _is_usable(self, entry: Json, forgets_failures: bool) -> bool:
        """People may have corrected the file."""
        return not forgets_failures if "error" in entry else not self._task.record.fault(entry["data"], None)

    def _add(self, text: str, found: Outcome) -> None:
        entry: Json = {"text": text, **({"data": found.data} if found.error is None else {"error": found.error})}
        entry |= {"warnings": found.warnings} if found.warnings else {}
        entry |= {"labelled_by": self.model, "asked_with": self.digest, "calls": self.calls}
        self._offsets[_key(text)] = self._file.seek(0, os.SEEK_END)
        self._file.write(json.dumps(entry, ensure_ascii=False).encode(errors="backslashreplace") + b"\n")
        self._file.flush()

    def _outcome(self, entry: Json) -> Outcome:
        value = Failure(reason=entry["error"]) if "error" in entry else self._task.parse(json.dumps(entry["data"]))
        if isinstance(value, Failure):
            return Outcome(error=f"the teacher failed: {value.reason}")
        schema, text, data = self._task.record, entry["text"], entry["data"]
        try:
            written = schema.parsing.quoted(data, text)
        except Unparsed:  # it wrote a date that the text does not spell out
            written = data
        evidence = evidence_of(schema, None, text, Record.of(written, math.nan, SOURCE), Parsed(data, {}))
        warnings = entry.get("warnings", ())
        return Outcome(value=value, data=data, warnings=warnings, evidence=evidence, labelled_by=self.model)


@asynccontextmanager
async def open_teacher(
    settings: TeacherSettings, task: Task, shown: Sequence[Example], notify: Callable[[str], object]
) -> AsyncIterator[Teacher]:
    """It reaches the server, and asks it about no text."""
    remote = Remote(settings.url, settings.api_key or os.environ.get("FERRULE_TEACHER_API_KEY"))
    try:
        backend = _CountingBackend(remote, settings.model, settings.max_tokens, settings.thinking)
        backend.budget = math.inf if settings.budget is None else settings.budget
        asked = [backend.model, task.schema, task.instructions, task.show_schema, task.locale, settings.thinking]
        digest = _key(json.dumps([*asked, *([each.text, each.data] for each in shown)])).hex()
        pipeline = await fit(task, shown, backend, Encoders(None), notify)
        yield Teacher(task, pipeline, backend, digest, settings.at_once)
    finally:
        await remote.close()


def _key(text: str) -> bytes:
    return hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=16).digest()

"""One caller's request, from its arrival to its last event, on the event loop."""

from __future__ import annotations

import asyncio
import logging
import time
from collections import deque
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass, field
from functools import partial

from ferrule.admission.contract import Contract
from ferrule.admission.draft import Draft
from ferrule.admission.gate import Admitted, Gate
from ferrule.engine.loop import Engine
from ferrule.errors import FerruleError, first_line
from ferrule.parsing.parser import Parser, Parts
from ferrule.request import Finish, Json, Output, Request, Score

logger = logging.getLogger("ferrule")


@dataclass(kw_only=True)
class Answer:
    """One choice, or the part of it that one update adds. Choices are numbered through all of a job's prompts."""

    index: int
    prompt_index: int
    tokens: list[int] = field(default_factory=list)
    text: str = ""  # as the model wrote it
    parts: Parts = field(default_factory=Parts)
    scores: list[Score] = field(default_factory=list)
    prompt_scores: list[Score] = field(default_factory=list)
    finish: Finish | None = None

    def extend(self, update: Answer) -> None:
        self.tokens += update.tokens
        self.text += update.text
        self.parts.extend(update.parts)
        self.scores += update.scores
        self.prompt_scores += update.prompt_scores
        self.finish = update.finish


class Job:
    """Runs in a task of its own, so it ends in order whether or not anybody is still reading."""

    def __init__(self, gate: Gate, engine: Engine, drafts: Sequence[Draft], request_id: str, stream: bool) -> None:
        self.id = request_id
        self.created = time.time()
        self.drafts = drafts
        self.requests: list[Request] = []
        self.contracts: list[Contract] = []
        self.answers: list[Answer] = []
        self.error: FerruleError | None = None
        self.aborted = False
        self._gate = gate
        self._engine = engine
        self._stream = stream
        self._loop = asyncio.get_running_loop()
        self._parsers: list[Parser] = []
        self._cached: dict[int, int] = {}
        self._outputs: deque[tuple[int, Output]] = deque()  # filled on the engine's thread
        self._has_outputs = asyncio.Event()
        self._unread: dict[int, Answer] = {}
        self._has_news = asyncio.Event()
        self._past_admission = asyncio.Event()
        self._admission = self._loop.create_task(self._admit())
        self.task = self._loop.create_task(self._run())

    @property
    def prompt_tokens(self) -> int:
        return sum(len(request.prompt) for request in self.requests)

    @property
    def completion_tokens(self) -> int:
        return sum(len(answer.tokens) for answer in self.answers)

    @property
    def cached_tokens(self) -> int:
        return sum(self._cached.values())

    @property
    def narrowed(self) -> list[Json]:
        return self.contracts[0].narrowed if self.contracts else []

    def finish_reason(self, answer: Answer) -> str | None:
        """In OpenAI's words, for a whole answer or an update."""
        called = self.answers[answer.index].parts.calls and not self.contracts[answer.prompt_index].named_tool
        reason = answer.finish.reason if answer.finish else None
        return "tool_calls" if called and reason == "stop" else reason

    async def admitted(self) -> None:
        """Returns once the engine has the job, or raises why it never will."""
        await self._past_admission.wait()
        if self.error:
            raise self.error

    async def result(self) -> list[Answer]:
        await asyncio.shield(self.task)
        if self.error:
            raise self.error
        return self.answers

    async def updates(self) -> AsyncIterator[Answer]:
        """What each choice has added since it was last read. A slow reader gets fewer, larger updates."""
        while self._unread or not self.task.done():
            if self._unread:
                yield self._unread.pop(next(iter(self._unread)))
            else:
                self._has_news.clear()
                await self._has_news.wait()
        if self.error:
            raise self.error

    def abort(self) -> None:
        if not self.task.done():
            self.aborted = True
            self._admission.cancel()
            self._stop_engine_work()

    def _stop_engine_work(self) -> None:
        for request in self.requests:
            self._engine.abort(request)

    async def _admit(self) -> list[Admitted]:
        return [await self._gate.admit(draft) for draft in self.drafts]

    async def _run(self) -> None:
        try:
            await asyncio.wait([self._admission])
            if self.aborted:
                self._end_unstarted()
            else:
                self._submit(self._admission.result())
                await self._follow()
        except FerruleError as error:
            self.error = error
        except Exception as error:
            logger.exception("Request %r has failed.", self.id)
            self.error = FerruleError(f"The request failed: {first_line(error)}")
        finally:
            if self.error:
                self._stop_engine_work()
            self._past_admission.set()
            self._has_news.set()

    def _end_unstarted(self) -> None:
        for index in range(len(self.drafts)):
            self.answers.append(Answer(index=index, prompt_index=index))
            self._add(Answer(index=index, prompt_index=index, finish=Finish("abort")))

    def _submit(self, admitted: list[Admitted]) -> None:
        self.requests, self.contracts = [each.request for each in admitted], [each.contract for each in admitted]
        for prompt_index, request in enumerate(self.requests):
            self._parsers += [Parser(self.contracts[prompt_index].layout) for _ in range(request.sampling.n)]
            first = len(self.answers)
            self.answers += [Answer(index=first + i, prompt_index=prompt_index) for i in range(request.sampling.n)]
            self._engine.submit(request, partial(self._hear, first))
        self._past_admission.set()

    def _hear(self, first_index: int, output: Output) -> None:
        self._outputs.append((first_index + output.choice, output))
        if self._stream or output.finish:  # otherwise the event loop can sleep, and leave its core to the model
            self._loop.call_soon_threadsafe(self._has_outputs.set)

    async def _follow(self) -> None:
        unfinished = len(self.answers)
        while unfinished:
            if not self._outputs:
                self._has_outputs.clear()
                await self._has_outputs.wait()
                continue
            index, output = self._outputs.popleft()
            unfinished -= output.finish is not None
            with self.drafts[self.answers[index].prompt_index].in_callers_words():
                self._add(await self._update_from(self.answers[index], output))

    async def _update_from(self, answer: Answer, output: Output) -> Answer:
        finish, parser = output.finish, self._parsers[answer.index]
        if output.choice == 0:
            self._cached[answer.prompt_index] = output.cached_tokens
        if finish and finish.error:
            raise finish.error
        parts = parser.feed(output.text, final=finish is not None)
        if finish:
            whole = Parts()
            whole.extend(answer.parts)
            whole.extend(parts)
            await self.contracts[answer.prompt_index].verify(self._gate.compiler, whole, finish, parser.in_call)
        return Answer(
            index=answer.index,
            prompt_index=answer.prompt_index,
            tokens=list(output.tokens),
            text=output.text,
            parts=parts,
            scores=list(output.scores),
            prompt_scores=list(output.prompt_scores),
            finish=finish,
        )

    def _add(self, update: Answer) -> None:
        self.answers[update.index].extend(update)
        if not self._stream:
            return
        if update.index in self._unread:
            self._unread[update.index].extend(update)
        else:
            self._unread[update.index] = update
        self._has_news.set()

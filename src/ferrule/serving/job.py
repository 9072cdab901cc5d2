"""One caller's request, from its arrival to its last event, on the event loop."""

from __future__ import annotations

import asyncio
import enum
import logging
import time
from collections import defaultdict, deque
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Literal

from ferrule.admission.contract import Contract
from ferrule.admission.gate import Admitted, Gate
from ferrule.admission.request_input import RequestInput
from ferrule.core.errors import FerruleError, Refusal, Unavailable, first_line, in_callers_words
from ferrule.core.output import Finish, Output
from ferrule.core.request import Request
from ferrule.core.types import Json
from ferrule.engine.loop import Engine
from ferrule.model.parser import Parser, Parts
from ferrule.serving.answer import Answer

logger = logging.getLogger("ferrule")

_SMALL_BODY_BYTES = 4096
_OUTPUTS_PER_WAKING = 32  # of a job that is not streamed; in between, the event loop leaves its core to the model
_BACKGROUND_PRIORITY = 2**63 + 1  # after any that a caller can give, in either order

# The jobs that are started in such a context, and their steps, give way to all others and take no place in the queue.
in_background = ContextVar("in_background", default=False)

# Which aborted answers a caller's protocol can tell from whole ones. The abort of any other is an error.
CutAnswers = Literal["all", "free", "none"]
Preparation = Callable[[Admitted], Awaitable[Admitted]]  # a last step of admission, which an abort cancels too


class Cause(enum.StrEnum):
    DISCONNECT = "the client disconnected"
    ASKED = "an abort was asked for"
    TIMEOUT = "--request-timeout was reached"
    SHUTDOWN = "the server is shutting down"


@dataclass(frozen=True, kw_only=True)
class Caller:
    """How a request came in."""

    id: str
    given_id: str | None = None  # before a route's prefix was added
    owner: str = ""  # stands for its API key
    stream: bool = False
    cut_answers: CutAnswers = "free"
    route: str = ""
    headers: Mapping[str, str] = field(default_factory=dict)
    body: Json = field(default_factory=dict)
    size: int = 0


class Observer:
    """Hears of each job on the event loop, in this order. Every job is admitted and finished once, refused or not."""

    def arrived(self, job: Job) -> None: ...

    def admitted(self, job: Job) -> None: ...

    def advanced(self, job: Job, before: Answer, output: Output) -> None: ...

    def finished(self, job: Job) -> None: ...

    def close(self) -> None: ...


class Job:
    """Runs in a task of its own, so it ends in order whether or not anybody is still reading."""

    def __init__(
        self,
        gate: Gate,
        engine: Engine,
        observers: Sequence[Observer],
        caller: Caller,
        inputs: Sequence[RequestInput],
        error: FerruleError | None = None,
        prepare: Preparation | None = None,
    ) -> None:
        self.id, self.caller, self.inputs, self.error = caller.id, caller, inputs, error
        self.created, self.arrived = time.time(), time.monotonic()
        self.is_background = in_background.get()
        self.requests: list[Request] = []
        self.contracts: list[Contract] = []
        self.answers: list[Answer] = []
        self.abort_cause: Cause | None = None
        self.own_warnings: list[Json] = []  # beside those about its schemas
        self._gate, self._engine, self._observers = gate, engine, observers
        self._loop = asyncio.get_running_loop()
        self._ended: float | None = None
        self._parsers: dict[int, Parser] = {}
        self._held: dict[int, str] = defaultdict(str)  # text with quotes for which the caller is to get values
        self._doomed: set[int] = set()
        self._check: tuple[int, asyncio.Timeout] | None = None  # the final check that is under way, and its prompt
        self._outputs: deque[tuple[int, Output]] = deque()  # filled on the engine's thread
        self._has_outputs = asyncio.Event()
        self._is_asleep = False  # set before a last look at the outputs, so that none can be missed
        self._unread: dict[int, Answer] = {}
        self._has_news = asyncio.Event()
        self._past_admission = asyncio.Event()
        self._admission = self._loop.create_task(self._admit(prepare))
        self.task = self._loop.create_task(self._run())

    @property
    def prompt_lengths(self) -> list[int]:
        """Empty unless it has reached the model."""
        return [request.input_length for request in self.requests]

    @property
    def prompt_tokens(self) -> int:
        return sum(self.prompt_lengths)

    @property
    def completion_tokens(self) -> int:
        return sum(len(answer.tokens) for answer in self.answers)

    @property
    def cached_tokens(self) -> int:
        return sum({answer.prompt_index: answer.cached_tokens for answer in reversed(self.answers)}.values())

    @property
    def seconds(self) -> float:
        return (self._ended or time.monotonic()) - self.arrived

    @property
    def aborted(self) -> bool:
        return any(answer.finish and answer.finish.reason == "abort" for answer in self.answers)

    @property
    def closed_early(self) -> bool:
        return any(answer.closed_early for answer in self.answers)

    def schema_notes(self, prompt_index: int = 0) -> Json:
        """For a reply: what could not be written, and what was ignored. Each is left out if there is nothing."""
        contract = self.contracts[prompt_index] if self.contracts else Contract()
        notes = {"narrowed": contract.narrowed, "warnings": contract.warnings + self.own_warnings}
        return {name: entries for name, entries in notes.items() if entries}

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

    def abort(self, cause: Cause, only: int | None = None) -> None:
        """Aborts every prompt, or one."""
        if self.task.done():
            return
        self.abort_cause = self.abort_cause or cause
        self._doomed.update(range(len(self.inputs)) if only is None else [only])
        if len(self._doomed) == len(self.inputs):
            self._admission.cancel()
        self._abort_doomed()

    def _abort_doomed(self) -> None:
        for index in self._doomed if self.requests else ():
            self._engine.abort(self.requests[index])
        if self._check:
            index, check = self._check
            if index in self._doomed and not check.expired():
                check.reschedule(self._loop.time())

    async def _admit(self, prepare: Preparation | None) -> list[Admitted]:
        if self.error:
            raise self.error
        if owner := self.caller.owner:
            self.inputs = [replace(request_input, owner=owner) for request_input in self.inputs]
        self.inputs = [part for request_input in self.inputs for part in await self._gate.divide(request_input)]
        is_small = len(self.inputs) == 1 and 0 < self.caller.size <= _SMALL_BODY_BYTES
        admitted = await self._gate.admit_all(self.inputs, self.id, is_small)
        return [await prepare(each) for each in admitted] if prepare else admitted

    async def _run(self) -> None:
        self._tell("arrived")
        try:
            try:
                await asyncio.wait([self._admission])
                if self._admission.cancelled():
                    self._end_unstarted()
                else:
                    self._submit(self._admission.result())
            finally:
                self._tell("admitted")
            self._past_admission.set()
            await self._follow()
        except FerruleError as error:
            self.error = error
        except Exception as error:
            logger.exception("Request %r has failed.", self.id)
            self.error = FerruleError(f"The request failed: {first_line(error)}")
        finally:
            for request in self.requests if self.error else ():
                self._engine.abort(request)
            self._ended = time.monotonic()
            self._past_admission.set()
            self._has_news.set()
            self._tell("finished")

    def _tell(self, event: str, *details: object) -> None:
        for observer in self._observers:
            try:
                getattr(observer, event)(self, *details)
            except Exception:
                logger.exception("An observer has failed.")

    def _end_unstarted(self) -> None:
        for prompt_index, request_input in enumerate(self.inputs):
            for _ in range(request_input.params.n):
                self.answers.append(answer := Answer(index=len(self.answers), prompt_index=prompt_index))
                self._add(replace(answer, finish=Finish("abort")))

    def _submit(self, admitted: list[Admitted]) -> None:
        self.contracts = [each.contract for each in admitted]
        for prompt_index, each in enumerate(admitted):
            first = len(self.answers)
            priority = _BACKGROUND_PRIORITY if self.is_background else each.request.priority
            caller = admitted[0].request.caller
            self.requests.append(replace(each.request, caller=caller, siblings_before=first, priority=priority))
            for choice in range(each.request.sampling.n):
                self.answers.append(Answer(index=first + choice, prompt_index=prompt_index))
                if not each.request.pooling:
                    self._parsers[first + choice] = Parser(each.contract.layout)
        for request in self.requests:
            self._engine.submit(request, partial(self._hear, request.siblings_before))
        self._abort_doomed()

    def _hear(self, first_index: int, output: Output) -> None:
        self._outputs.append((first_index + output.choice, output))
        if self._is_asleep and (self.caller.stream or output.finish or len(self._outputs) >= _OUTPUTS_PER_WAKING):
            self._is_asleep = False
            self._loop.call_soon_threadsafe(self._has_outputs.set)

    async def _follow(self) -> None:
        """After a failure it reads on, so that the job ends only when the engine is done with it."""
        unfinished, failure = len(self.answers) if self.requests else 0, None
        while unfinished:
            if not self._outputs:
                self._has_outputs.clear()
                self._is_asleep = True
                if not self._outputs:
                    await self._has_outputs.wait()
                continue
            index, output = self._outputs.popleft()
            unfinished -= output.finish is not None
            answer = self.answers[index]
            self._tell("advanced", answer, output)
            if output.pooled is not None and failure is None and answer.prompt_index not in self._doomed:
                answer.pooled, answer.finish, answer.started = output.pooled, output.finish, output.started
                continue
            if self.contracts[answer.prompt_index].parsing:
                self._held[index] += output.text
                output = replace(output, text=self._held.pop(index) if output.finish else "")
            parser = self._parsers.get(index)
            update = Answer.of(
                answer, output, parser.feed(output.text, output.finish is not None) if parser else Parts()
            )
            try:
                with in_callers_words(self.inputs[answer.prompt_index].spelling):
                    if failure is None:
                        self._add(await self._verified(answer, update))
                        continue
            except FerruleError as error:
                failure = error
                for request in self.requests:
                    self._engine.abort(request)
            answer.extend(replace(update, finish=Finish("abort" if self.abort_cause else "error")))
        if failure:
            raise failure

    async def _verified(self, answer: Answer, update: Answer) -> Answer:
        """A check may take seconds, so an abort ends it, and the unchecked answer then counts as cut."""
        if not update.finish:
            return update
        if update.finish.error:
            raise update.finish.error
        if answer.index not in self._parsers:
            return update
        whole, in_call, index = Parts(), self._parsers[answer.index].in_call, answer.prompt_index
        whole.extend(answer.parts)
        whole.extend(update.parts)
        try:
            async with asyncio.timeout(0 if index in self._doomed else None) as check:
                self._check = index, check
                await self.contracts[index].verify(self._gate.compiler, whole, update.finish, in_call)
                if self.contracts[index].parsing and update.finish.reason != "abort":
                    return await self._with_values(update)
        except TimeoutError:
            return replace(update, finish=Finish("abort"))
        finally:
            self._check = None
        return update

    async def _with_values(self, whole: Answer) -> Answer:
        parts, warnings = await self.contracts[whole.prompt_index].with_values(self._gate.compiler, whole.parts)
        self.own_warnings += warnings
        before, found, after = whole.text.rpartition(whole.parts.content or "\0")
        return replace(whole, parts=parts, text=before + parts.content + after if found else whole.text)

    def _add(self, update: Answer) -> None:
        if update.finish and update.finish.reason == "abort":
            self._refuse_part(update)
        self.answers[update.index].extend(update)
        if self.caller.stream:
            unread = Answer(index=update.index, prompt_index=update.prompt_index)
            self._unread.setdefault(update.index, unread).extend(update)
            self._has_news.set()

    def _refuse_part(self, aborted: Answer) -> None:
        """Clients would repair cut JSON, or take it for the model's fault. Of a vector there is no part to give."""
        request_input = self.inputs[aborted.prompt_index]
        is_pooling = request_input.task != "generate" or bool(request_input.continuation)
        readable = self.caller.cut_answers
        if is_pooling or readable == "none" or (readable == "free" and request_input.is_constrained):
            self.answers[aborted.index].finish = aborted.finish
            what = "constrained answer" if request_input.is_constrained else "answer"
            reason = f"The request was aborted before its {what} was complete: {self.abort_cause}."
            raise Unavailable(reason) if self.abort_cause is Cause.SHUTDOWN else Refusal(None, reason)

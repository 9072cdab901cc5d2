"""The engine's thread. Others reach it through `Engine`'s methods, and hear `Output` events."""

from __future__ import annotations

import itertools
import logging
import queue
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar, cast

from ferrule.core.errors import FerruleError, Unavailable, first_line
from ferrule.core.output import Finish
from ferrule.core.request import Adapter, Request
from ferrule.core.settings import Settings
from ferrule.engine.deferred import DeferredWork
from ferrule.engine.draft_model import DraftModel
from ferrule.engine.pacing import Pacer
from ferrule.engine.pages import Pages, Watcher, prompt_hashes, root_hash
from ferrule.engine.pooling import PoolingSequence
from ferrule.engine.schedulable import Urgency
from ferrule.engine.scheduler import Scheduler
from ferrule.engine.sequence import Listener, Rows, Sequence, Surroundings, Wanted
from ferrule.engine.shares import Shares
from ferrule.engine.side_cache import SideCache
from ferrule.engine.speculation import HabitsBySalt
from ferrule.engine.states import States
from ferrule.engine.stats import EngineStats
from ferrule.engine.windows import Windows
from ferrule.engine.writer import Move
from ferrule.model.vocabulary import Vocabulary
from ferrule.runners.picking import Logits, PicksOnDevice, Question
from ferrule.runners.protocol import Chunk, Runner, StepFailed

logger = logging.getLogger("ferrule")
T = TypeVar("T")

_LOGIT_ROWS = 48  # projected at once; bounds the memory that prompt logprobs take


def _scheduler_for(runner: Runner, settings: Settings) -> Scheduler[Sequence]:
    windows, states = runner.windows, runner.states
    snapshot_bytes = states.snapshots * states.store.page_bytes if states else 0
    bytes_per_page = runner.page_bytes + (windows.store.page_bytes if windows else 0)
    idle_limit = (settings.prefix_cache_bytes - snapshot_bytes) // bytes_per_page
    side_caches: list[SideCache] = [Windows(windows, runner.page_size, idle_limit)] if windows else []
    if states:
        side_caches.append(States(states, runner.page_size))
    return Scheduler(
        Pages(runner.page_count, runner.page_size, idle_limit),
        min(settings.max_num_seqs, states.sequences if states else runner.most_sequences),
        settings.enable_prefix_caching and runner.abilities.pooler is None,
        side_caches,
        partial(_copy_page, runner) if runner.device == "cpu" else None,  # a GPU computes a page faster than this
    )


def _copy_page(runner: Runner, source: int, target: int) -> None:
    runner.write_page(target, memoryview(runner.read_page(source)))


class Engine:
    def __init__(
        self, runner: Runner, vocabulary: Vocabulary, settings: Settings, draft_runner: Runner | None = None
    ) -> None:
        self._runner = runner
        self._device = cast(PicksOnDevice, runner) if hasattr(runner, "ask") else None
        self._surroundings = Surroundings(
            vocabulary,
            runner.abilities.long_after,
            settings.kernel or None,
            self._device is not None,
            DraftModel(draft_runner, runner.vocabulary_size) if draft_runner else None,
            HabitsBySalt(),
        )
        self.scheduler = _scheduler_for(runner, settings)
        self._pacer = Pacer(settings.max_num_batched_tokens, runner.efficient_rows)
        self._shares = Shares(self._others_wait)
        self.steps = 0  # that have been finished
        self.on_step: Callable[[int], None] = lambda tokens: None  # hears how many each has computed
        self._speculates = settings.speculation
        self._live: dict[Request, list[Sequence]] = {}
        self._deferred_work = DeferredWork(self._has_others)
        self._arrivals = itertools.count()
        self._inbox: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._inbox_lock = threading.Lock()
        self._closed: Unavailable | None = None
        self._fault: BaseException | None = None
        self.stopped: Future[BaseException | None] = Future()  # with the fault, if one ended the loop
        self._thread = threading.Thread(target=self._run, name="ferrule-engine", daemon=True)
        self._thread.start()

    def submit(self, request: Request, listener: Listener) -> None:
        """`listener` runs on the engine's thread, and hears one final output for each choice."""
        self._post(partial(self._enter, request, listener))

    def abort(self, request: Request) -> None:
        self._inbox.put(partial(self._end_request, request, Finish("abort")))

    def call(self, function: Callable[[], T]) -> Future[T]:
        """Runs a function between two steps."""
        future: Future[T] = Future()

        def run() -> None:
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(function())
                except Exception as error:
                    future.set_exception(error)

        self._post(run)
        return future

    def stats(self) -> EngineStats:
        return EngineStats.of(self.scheduler)

    def cached_tokens(self, prompt: list[int], salt: str, adapter: Adapter | None) -> int:
        """How much of a prompt the prefix cache holds. Like `stats`, it may be a step out of date."""
        pages, root = self.scheduler.pages, root_hash(salt, adapter.digest if adapter else b"")
        matched = itertools.takewhile(
            pages.__contains__, prompt_hashes(root, prompt, pages.size, self._runner.abilities.long_after)
        )
        return self.scheduler.usable(list(matched)) * pages.size

    def forget_prefixes(self) -> Future[None]:
        return self.call(self.scheduler.forget_prefixes)

    def watch_pages(self, watcher: Watcher) -> None:
        self.scheduler.pages.watcher = watcher

    def fail(self, fault: BaseException) -> None:
        """Ends the loop and every request, unless something has done so already."""
        with self._inbox_lock:
            if self._closed:
                return
            self._closed, self._fault = Unavailable(f"The engine has failed: {first_line(fault)}"), fault
        logger.error("%s", self._closed, exc_info=None if isinstance(fault, Unavailable) else fault)
        self._inbox.put(lambda: None)

    def close(self) -> None:
        with self._inbox_lock:
            self._closed = self._closed or Unavailable("The engine has been shut down.")
        self._inbox.put(lambda: None)
        if threading.current_thread() is not self._thread:
            self._thread.join()

    def _post(self, command: Callable[[], None]) -> None:
        with self._inbox_lock:
            if self._closed:
                raise Unavailable(str(self._closed))
            self._inbox.put(command)

    def _run(self) -> None:
        try:
            while not self._closed:
                if not (self._live and self._inbox.empty() and self._step()):
                    self._inbox.get()()
        except BaseException as error:
            self.fail(error)
        try:
            while not self._inbox.empty():
                self._inbox.get()()
            for request in list(self._live):
                self._end_request(request, Finish("error", error=self._closed))
        finally:
            self._deferred_work.close()
            self.stopped.set_result(self._fault)

    def _enter(self, request: Request, listener: Listener) -> None:
        for choice in range(request.sampling.n):
            # One caller's request gives way to others once it has half of the places.
            is_surplus = request.siblings_before + choice >= max(1, self.scheduler.max_running // 2)
            urgency = Urgency(request.priority, is_surplus, next(self._arrivals))
            kind = PoolingSequence if request.pooling else Sequence
            sequence = kind(request, choice, urgency, listener, self._surroundings)
            self._live.setdefault(request, []).append(sequence)
            self.scheduler.add(sequence)

    def _begin_next_in_line(self) -> bool:
        """Those further back wait without a grammar's state. Returns whether any had not begun."""
        free_places = self.scheduler.max_running - len(self.scheduler.running)
        fresh = [
            sequence
            for ahead, sequence in enumerate(self.scheduler.next_in_line)
            if not sequence.has_begun and (ahead <= free_places or not sequence.urgency.is_surplus)
        ]
        for sequence in fresh:
            if not self._shares.is_used_up(sequence.request.caller):
                sequence.has_begun = True
                with self._isolated(sequence):
                    sequence.begin()
                self._report(sequence)
        return bool(fresh)

    def _others_wait(self, caller: object) -> bool:
        return not self._inbox.empty() or self._has_others(caller)

    def _has_others(self, caller: object) -> bool:
        return any(request.caller is not caller for request in list(self._live))

    def _is_step_awaited(self) -> bool:
        """By a stream for its next token, or by a request that shares the step with less urgent ones."""
        running = self.scheduler.running
        priorities = {each.request.priority for each in (*running, *self.scheduler.next_in_line)}
        return len(priorities) > 1 or any(each.decoding for each in running)

    def _step(self) -> bool:
        """Returns whether there was anything to do."""
        had_fresh = self._begin_next_in_line()
        started = time.monotonic()
        budget = self._pacer.budget(self._is_step_awaited())
        grants = self.scheduler.schedule(budget, self._pacer.most_rows)
        behind = {each: each.unread for each in self.scheduler.running if each.unread}
        if not grants and not behind:
            self._shares.renew()
            return had_fresh
        entry_rows = sum(sequence.entry_rows for sequence in grants if sequence.started is None)
        chunks, wanted = self._chunks(grants, started)
        started = time.monotonic()  # after any draft model's work
        self._shares.renew()
        try:
            self._pass(chunks, wanted, behind)
        except (StepFailed, MemoryError) as error:
            culprits = error.culprits if isinstance(error, StepFailed) else ()
            blamed = [each for each, chunk in chunks.items() if any(chunk is culprit for culprit in culprits)]
            self._fail_step(blamed or [*behind, *grants], error)
            return True
        self._shares.renew()
        for sequence in (*behind, *grants):
            sequence.rest()
            self._report(sequence)
        if chunks:
            tokens = sum(len(chunk.tokens) for chunk in chunks.values())
            self._pacer.record(tokens + entry_rows, time.monotonic() - started)
            self.on_step(tokens)
        self.steps += 1
        return True

    def _pass(self, chunks: dict[Sequence, Chunk], wanted: list[Wanted], behind: dict[Sequence, Rows]) -> None:
        batches = list(behind.values())
        if chunks:
            started = time.monotonic()
            hidden = self._runner.forward(list(chunks.values()))
            self._shares.pass_seconds = time.monotonic() - started
            batches.append(Rows(self._questions(chunks) if self._device else wanted, hidden))
        for sequence in behind:
            sequence.unread = None
        for rows in batches:
            self._read(rows)

    def _questions(self, chunks: dict[Sequence, Chunk]) -> list[Wanted]:
        """The device is running the step meanwhile."""
        wanted = []
        for sequence, chunk in chunks.items():
            questions = [Question()] * len(chunk.wanted)
            if questions and not sequence.finish:
                with self._isolated(sequence):
                    questions = sequence.questions(chunk)
            wanted += [Wanted(sequence, *each) for each in zip(chunk.wanted, questions, strict=True)]
        return wanted

    def _fail_step(self, sequences: list[Sequence], error: Exception) -> None:
        logger.error("A step has failed, and with it %d sequences.", len(sequences), exc_info=error)
        reason = str(error) if isinstance(error, StepFailed) else "The model ran out of memory in this step."
        for sequence in sequences:
            sequence.finish = sequence.finish or Finish("error", error=Unavailable(reason))
            self._report(sequence)
        self.scheduler.start_over()

    def _chunks(self, grants: dict[Sequence, int], started: float) -> tuple[dict[Sequence, Chunk], list[Wanted]]:
        chunks, wanted, planned = {}, [], sum(grants.values())
        for sequence, count in grants.items():
            if (
                self._speculates
                and sequence.may_sample
                and count == sequence.pending
                and not self._shares.is_used_up(sequence.request.caller)
            ):
                with self._isolated(sequence):
                    sequence.speculate(partial(self._draft_pays, sequence, planned, len(grants)))
            chunk, masks = sequence.chunk(count)
            chunks[sequence] = self.scheduler.place(sequence, chunk)
            wanted += [Wanted(sequence, row, Question(mask)) for row, mask in zip(chunk.wanted, masks, strict=True)]
            planned += len(chunk.tokens) - count
            sequence.started = sequence.started or started
        return chunks, wanted

    def _read(self, rows: Rows) -> None:
        """Past its request's share, a sequence keeps its other rows for the next step."""
        passed_over: dict[Sequence, list[int]] = {}
        count = self._device.rows_at_once if self._device else _LOGIT_ROWS
        for first in range(0, len(rows.wanted), count):
            some = rows.wanted[first : first + count]
            logits = self._logits(rows.hidden[first : first + count], [each.question for each in some])
            for index, ((sequence, position, _), values) in enumerate(zip(some, logits, strict=True), first):
                if sequence in passed_over or self._shares.is_used_up(sequence.request.caller):
                    if position < sequence.computed:  # the others follow guesses
                        passed_over.setdefault(sequence, []).append(index)
                elif not sequence.finish:
                    with self._isolated(sequence):
                        sequence.read(position, values)
        for sequence, indexes in passed_over.items():
            own = slice(indexes[0], indexes[-1] + 1)
            sequence.unread = Rows(rows.wanted[own], rows.hidden[own])

    def _logits(self, hidden: Any, questions: list[Question]) -> Iterable[Logits]:
        if self._device:
            return self._device.ask(hidden, questions)
        return self._runner.logits(hidden, [each.mask for each in questions])

    def _draft_pays(
        self, sequence: Sequence, planned: int, sequences: int, chance: float, before: int, own: int, seconds: float = 0
    ) -> bool:
        pays = self._pacer.draft_pays(chance, planned + before, own, sequences, seconds)
        return pays and self.scheduler.stretch(sequence, before, own)

    def _run_deferred(self, sequence: Sequence, deferred: Callable[[], Move]) -> None:
        def resume(result: Future[Move]) -> None:
            if not sequence.finish:
                with self._isolated(sequence):
                    sequence.resume(result.result())
                self._report(sequence)

        def work() -> None:
            result: Future[Move] = Future()
            try:
                result.set_result(Move([]) if sequence.finish else deferred())
            except BaseException as error:
                result.set_exception(error)
            self._inbox.put(partial(resume, result))

        self._deferred_work.submit(sequence.request.caller, work)

    @contextmanager
    def _isolated(self, sequence: Sequence) -> Iterator[None]:
        """A fault in one sequence ends that sequence alone, and the time counts against its request."""
        started = time.thread_time()
        try:
            yield
        except FerruleError as error:
            sequence.finish = Finish("error", error=error)
        except Exception as error:
            logger.exception("A sequence has failed.")
            sequence.finish = Finish("error", error=FerruleError(f"Generation failed: {first_line(error)}"))
        self._shares.charge(sequence.request.caller, time.thread_time() - started)

    def _end_request(self, request: Request, finish: Finish) -> None:
        for sequence in list(self._live.get(request, ())):
            sequence.finish = finish
            self._report(sequence)

    def _report(self, sequence: Sequence) -> None:
        """Sends what is new. This is also the one exit, for every state and reason."""
        if sequence.finish:
            if sequence.request.hold_as and sequence.finish.reason == "length":
                self.scheduler.hold_prompt(sequence, sequence.request.hold_as)
            self.scheduler.remove(sequence)
            self._live[sequence.request].remove(sequence)
            if not self._live[sequence.request]:
                del self._live[sequence.request]
                if sequence.request.source:
                    self._runner.release(sequence.request.source)
        elif sequence.deferred:
            self._run_deferred(sequence, sequence.deferred)
            sequence.deferred = None
        output = sequence.take_output()
        if output:
            try:
                sequence.listener(output)
            except Exception:
                logger.exception("A listener has failed.")
                self.abort(sequence.request)

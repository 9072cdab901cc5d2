"""An output that can be resumed. Its rows are their own record of progress, so no crash can leave the two at odds."""

from __future__ import annotations

import fcntl
import os
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import BinaryIO

from ferrule.batch.export import Export
from ferrule.batch.files import OutputFiles, beside, has_content, rewrite
from ferrule.batch.migrations import migrated
from ferrule.batch.results import JsonLines, Written, begins_like_output
from ferrule.batch.state import AFRESH, State, is_state, read_state
from ferrule.core.errors import StartupError
from ferrule.extraction.task import Task

_SYNC_SECONDS = 2

Watcher = Callable[[Written], None]


class Ledger:
    """`watch` is given each of the output's records once, in order: those that were there, and then the new ones."""

    def __init__(self, file: BinaryIO, watch: Watcher | None = None) -> None:
        self.done = self.failed = 0
        self.earlier: Iterator[Written] = iter(())  # in a retry, the old records from row `done + 1` on
        self._file, self._watch, self._synced = file, watch, time.monotonic()

    def count(self, record: Written) -> None:
        self.done, self.failed = self.done + 1, self.failed + (not record.is_ok)
        if self._watch:
            self._watch(record)

    def begin(self, header: bytes) -> None:
        self._file.write(header)

    def append(self, record: Written) -> None:
        self._file.write(record.raw)
        self._file.flush()
        self.count(record)
        if time.monotonic() - self._synced > _SYNC_SECONDS:
            self.sync()

    def sync(self) -> None:
        self._synced = time.monotonic()
        if os.path.isfile(str(self._file.name)):
            os.fsync(self._file.fileno())


def state_to_resume(files: OutputFiles, task: Task, overwrites: bool) -> State | None:
    """None for a job that starts afresh. Raises if that would cost a file which is not this output's."""
    for path in {files.retry, files.rows} - {files.output}:
        is_ours = files.state.exists() and not beside(path, ".state").exists()
        if has_content(path) and not (is_ours and begins_like_output(path)):
            raise StartupError(f"Writing {files.output} would replace {path}; move it, or choose another output.")
    if has_content(files.state) and not is_state(files.state) and not files.output.exists():
        raise StartupError(f"Writing {files.output} would replace {files.state}; move it, or choose another output.")
    if overwrites:
        return None
    if has_content(files.output) and not files.state.exists():
        raise StartupError(f"{files.output} exists, and {files.state.name} does not; {AFRESH}.")
    # A crash while the retry's rows replace the old ones can leave those empty.
    is_begun = has_content(files.output) or has_content(files.rows) or (files.rows.exists() and files.retry.exists())
    return migrated(read_state(files.state), task) if is_begun and files.state.exists() else None


@contextmanager
def resumed(
    files: OutputFiles,
    form: JsonLines,
    state: State,
    find_begun: Callable[[], State | None],
    retries: bool,
    watch: Watcher | None,
) -> Iterator[Ledger]:
    with ExitStack() as stack:
        find_begun()  # so that a refusal makes no file
        is_new = not files.rows.exists()
        if is_new:
            files.create(files.rows)
        lock = stack.enter_context(files.rows.open("ab"))
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise StartupError(
                f"Another `ferrule extract` is writing {files.output}; wait for it, or stop it."
            ) from None
        # An output that was deleted starts afresh, whatever lies beside it.
        begun = None if is_new and not has_content(files.output) else find_begun()
        retries = begun is not None and (retries or files.retry.exists())
        if begun:
            begun.check_goes_on_as(state, files.output, retries)
            state = replace(begun, method=state.method)
        else:
            files.retry.unlink(missing_ok=True)
            lock.truncate(0)
        if isinstance(form, Export):
            state = form.claim(files, state, is_resumed=begun is not None)
        state.write(files)

        target = files.retry if retries else files.rows
        if retries:
            files.create(target)
        file = stack.enter_context(target.open("ab"))
        ledger, size = Ledger(file, watch), 0
        for record in form.read(target):
            ledger.count(record)
            size += len(record.raw)
        file.truncate(len(form.header) + size if ledger.done else 0)
        if retries:
            ledger.earlier = form.read(files.rows)
            for _ in zip(range(ledger.done), ledger.earlier, strict=False):
                pass
        yield ledger
        ledger.sync()
        if retries:
            rewrite(files.rows, stack.enter_context(files.retry.open("rb")))
            files.retry.unlink()
        if isinstance(form, Export):
            form.publish(files, state)

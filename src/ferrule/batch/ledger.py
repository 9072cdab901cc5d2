"""An output file that can be resumed.

The output is its own record of progress, so no crash can leave the two in disagreement. Beside it lie:

    OUTPUT.state   what it was made from; written once, before the first row
    OUTPUT.retry   while failed rows are tried again: the new output, which replaces the old once it is whole
"""

from __future__ import annotations

import fcntl
import json
import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import BinaryIO

from ferrule.batch.results import JsonLines, Written
from ferrule.core.errors import StartupError
from ferrule.core.types import Json

STATE_FORMAT = 1
_SYNC_SECONDS = 2


class Ledger:
    def __init__(
        self, file: BinaryIO, done: int = 0, failed: int = 0, earlier: Iterator[Written] | None = None
    ) -> None:
        self.done, self.failed = done, failed
        self.earlier = earlier or iter(())  # in a retry, the old records from row `done + 1` on
        self._file, self._synced = file, time.monotonic()

    def begin(self, header: bytes) -> None:
        self._file.write(header)

    def append(self, record: Written) -> None:
        self._file.write(record.raw)
        self._file.flush()
        self.done, self.failed = self.done + 1, self.failed + (not record.is_ok)
        if time.monotonic() - self._synced > _SYNC_SECONDS:
            self.sync()

    def sync(self) -> None:
        self._synced = time.monotonic()
        if os.path.isfile(str(self._file.name)):
            os.fsync(self._file.fileno())


@contextmanager
def resumed(
    path: Path, form: JsonLines, origin: Json, method: Json, retries: bool, overwrites: bool
) -> Iterator[Ledger]:
    """`origin` must be as it was. `method` must be too, unless failed rows are being tried again."""
    state_path, retry_path = (path.with_name(path.name + suffix) for suffix in (".state", ".retry"))
    has_rows = not overwrites and path.exists() and path.stat().st_size > 0
    if has_rows and not state_path.exists():
        raise StartupError(f"{path} exists, and {state_path.name} does not; choose another output, or --overwrite.")
    with ExitStack() as stack:
        lock = stack.enter_context(path.open("ab"))
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise StartupError(f"Another `ferrule extract` is writing {path}; wait for it, or stop it.") from None
        retries = has_rows and (retries or retry_path.exists())
        if has_rows:
            _check_state(state_path, origin, {} if retries else method)
        else:
            retry_path.unlink(missing_ok=True)
            lock.truncate(0)
        _write_state(state_path, {"format": STATE_FORMAT, "origin": origin, "method": method})

        target = retry_path if retries else path
        file = stack.enter_context(target.open("ab"))
        done = failed = size = 0
        for record in form.read(target):
            done, failed, size = done + 1, failed + (not record.is_ok), size + len(record.raw)
        file.truncate(len(form.header) + size if done else 0)
        earlier = form.read(path) if retries else iter(())
        for _ in zip(range(done), earlier, strict=False):
            pass
        ledger = Ledger(file, done, failed, earlier)
        yield ledger
        ledger.sync()
        if retries:
            retry_path.replace(path)


def _check_state(path: Path, origin: Json, method: Json) -> None:
    try:
        state = json.loads(path.read_bytes())
        if state["format"] != STATE_FORMAT:
            raise StartupError(f"{path} has format {state['format']}, from a later release; upgrade Ferrule.")
        before = state["origin"] | state["method"]
    except (ValueError, LookupError, TypeError):
        raise StartupError(f"{path} is damaged; choose another output, or --overwrite.") from None
    if changed := [name for name, value in (origin | method).items() if before.get(name) != value]:
        raise StartupError(
            f"The {changed[0].replace('_', ' ')} has changed since {path.stem} was begun, so it cannot be resumed; "
            "choose another output, or --overwrite."
        )


def _write_state(path: Path, state: Json) -> None:
    temporary = path.with_name(f".{path.name}.new")
    with temporary.open("w") as file:
        json.dump(state, file, indent=2)
        file.flush()
        os.fsync(file.fileno())
    temporary.replace(path)

"""Rank 0's side: starts the other ranks, sends them its calls, and ends them all once one has ended."""

from __future__ import annotations

import shutil
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, InvalidStateError, wait
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import Any

from ferrule.core.errors import StartupError, Unavailable, first_line
from ferrule.families.protocol import Unimplemented
from ferrule.runners.parallel import follower
from ferrule.runners.parallel.group import Group
from ferrule.runners.parallel.rank import Launch, Rank
from ferrule.runners.protocol import StepFailed

_SECONDS_TO_BLAME = 2  # a sum fails a moment before the rank that caused it is seen to have ended


class Leader:
    """One thread at a time may make calls. The other ranks end with this process, however it ends."""

    def __init__(self, launches: Sequence[Launch]) -> None:
        self.lost: Future[str] = Future()  # with the reason that the ranks can work no more
        self._folder = Path(tempfile.mkdtemp(prefix="ferrule-ranks-"))
        self._processes: list[subprocess.Popen[bytes]] = []
        self._links: list[Connection] = []
        try:
            self._start(launches)
        except BaseException as error:
            blames_another = isinstance(error, Exception) and wait([self.lost], _SECONDS_TO_BLAME).done
            self.close()
            # Most faults strike every rank alike.
            if blames_another and not self.lost.result().endswith(first_line(error)):
                needs_another = any(each.returncode == follower.NEEDS_ANOTHER_RUNNER for each in self._processes)
                raise (Unimplemented if needs_another else StartupError)(self.lost.result()) from None
            raise

    def run(self, method: str, *arguments: object) -> list[Any]:
        """Every rank makes the same call. Returns their results. After StepFailed, they are still in step."""
        return self.run_each(method, [arguments] * (1 + len(self._links)))

    def run_each(self, method: str, arguments: Sequence[tuple[object, ...]]) -> list[Any]:
        """Likewise, with each rank's own arguments."""
        with self._in_step():
            for link, own in zip(self._links, arguments[1:], strict=True):
                link.send((method, own))
            results = [self.own.answer(method, arguments[0]), *(link.recv() for link in self._links)]
        if failure := next((each for each in results if isinstance(each, StepFailed)), None):
            raise failure
        return results

    def require_all(self) -> None:
        """Also after a result: an aborted NCCL leaves its sums unmade, and raises nothing."""
        if self.lost.done():
            raise Unavailable(self.lost.result())

    def close(self) -> None:
        self._lose("The ranks have been shut down.")
        for process in self._processes:
            process.communicate()
        for link in self._links:
            link.close()
        shutil.rmtree(self._folder, ignore_errors=True)

    def _start(self, launches: Sequence[Launch]) -> None:
        for rank in range(1, len(launches)):
            link, their_end = Pipe()
            with their_end:
                process = subprocess.Popen(
                    [sys.executable, "-P", "-m", follower.__name__, str(rank), str(their_end.fileno()), self._folder],
                    stdin=subprocess.PIPE,  # it closes when this process ends
                    pass_fds=[their_end.fileno()],
                    start_new_session=True,  # or Ctrl-C would end it before the server
                )
            self._processes.append(process)
            self._links.append(link)
            threading.Thread(target=self._watch, args=[rank, process], name="ferrule-rank", daemon=True).start()
        for link, launch in zip(self._links, launches[1:], strict=True):
            link.send(launch)
        for link in self._links:
            link.recv()
        group = Group(launches[0].share, launches[0].settings.device, self._folder)
        self.lost.add_done_callback(lambda _: self._abort(group))
        self.own = Rank(launches[0], group)
        for link in self._links:
            link.recv()

    def _watch(self, rank: int, process: subprocess.Popen[bytes]) -> None:
        status = process.wait()
        try:
            self._lose(f"Rank {rank} failed: {follower.last_words(self._folder, rank).read_text()}")
        except FileNotFoundError:
            how = f"by signal {-status}" if status < 0 else f"with status {status}"
            self._lose(f"Rank {rank} ended {how}, and the model cannot run without it.")

    def _lose(self, reason: str) -> None:
        with suppress(InvalidStateError):  # the first reason stands
            self.lost.set_result(reason)
        self._kill_others()

    def _abort(self, group: Group) -> None:
        self._kill_others()  # NCCL's abort does not return while a peer is connected
        group.abort()

    def _kill_others(self) -> None:
        for process in self._processes:
            process.kill()

    @contextmanager
    def _in_step(self) -> Iterator[None]:
        """After a fault here, some ranks may be waiting in the middle of a step, so none can go on."""
        self.require_all()
        try:
            yield
        except Exception as error:
            wait([self.lost], _SECONDS_TO_BLAME)
            self._lose(f"Rank 0 failed: {first_line(error)}")
            raise Unavailable(self.lost.result()) from error
        self.require_all()

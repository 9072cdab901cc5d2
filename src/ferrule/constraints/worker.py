"""The child process that compiles constraints and checks answers. Unlike a thread, it can be killed."""

from __future__ import annotations

import json
import resource
import signal
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from multiprocessing.connection import Connection
from typing import Any

from ferrule.constraints import backends, validation
from ferrule.constraints.backends import Matcher, Translation
from ferrule.constraints.child import INTERRUPT, MEMORY_LIMIT, TOO_MUCH_MEMORY, Interrupted
from ferrule.constraints.compiled import Compiled
from ferrule.constraints.spec import ConstraintError, Spec
from ferrule.core.errors import first_line
from ferrule.core.memory_limit import limit_memory
from ferrule.model.pieces import Pieces


class Worker:
    """With no backend, it only checks answers."""

    def __init__(self, backend: str | None, pieces: Pieces) -> None:
        self._pieces = pieces
        self._backend = backends.open_backend(backend, pieces) if backend else None
        self._load_grammar = lru_cache(4)(self._load_grammar_uncached)

    def warm(self) -> None:
        """Does the imports that the first call would, so that no interruption falls within them."""
        spec = Spec("json", '{"type": "boolean"}')
        self.check(spec, "true")
        if self._backend:
            _answer(self, "compile", (spec,))

    def compile(self, spec: Spec) -> tuple[Translation, float]:
        """Goes as far as the first closing plan and the first mask, and tells how many seconds that mask took."""
        assert self._backend
        translation = self._backend.translate(spec)
        new_matcher = self._backend.load(translation.grammar)
        Compiled.of(spec, translation, new_matcher, self._pieces, 0)
        started = time.process_time()
        if not any(new_matcher().mask()):
            raise ConstraintError("no token of this model can start an answer")
        return translation, time.process_time() - started

    def check(self, spec: Spec, text: str) -> None:
        validation.check(spec, text, self._grammar_accepts)

    def _load_grammar_uncached(self, grammar: str) -> Callable[[], Matcher]:
        assert self._backend
        return self._backend.load(self._backend.translate(Spec("grammar", json.dumps(grammar))).grammar)

    def _grammar_accepts(self, grammar: str, text: str) -> bool:
        spellings = (self._pieces.spell(text.encode()), self._pieces.spell_with_specials(text))
        return any(backends.accepts(self._load_grammar(grammar)(), tokens, self._pieces) for tokens in spellings)


def _answer(worker: Worker, method: str, arguments: tuple[Any, ...]) -> object:
    try:
        return getattr(worker, method)(*arguments)
    except ConstraintError as error:
        return error
    except MemoryError:
        return ConstraintError(TOO_MUCH_MEMORY)
    except RecursionError:
        return ConstraintError("it is nested too deeply")
    except Exception as error:  # each backend has errors of its own
        return ConstraintError(first_line(error))


def _answer_unless_interrupted(worker: Worker, method: str, arguments: tuple[Any, ...]) -> object:
    was_interrupted, is_working = False, True

    def interrupt(*_: object) -> None:
        nonlocal was_interrupted
        if is_working and not was_interrupted:
            was_interrupted = True
            raise Interrupted

    try:
        signal.signal(INTERRUPT, interrupt)
        answer = _answer(worker, method, arguments)
        is_working = False
    except BaseException:  # a library may have turned the interruption into an error of its own
        if not was_interrupted:
            raise
    return Interrupted() if was_interrupted else answer


def main(parent: Connection[Any, Any]) -> None:
    sys.setrecursionlimit(4000)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    signal.signal(INTERRUPT, signal.SIG_IGN)
    worker = Worker(*parent.recv())
    worker.warm()
    limit_memory(MEMORY_LIMIT)
    parent.send(None)
    while True:
        method, arguments, seconds = parent.recv()
        signal.alarm(int(seconds) + 5)  # in case the parent is no longer there to end this process
        parent.send(_answer_unless_interrupted(worker, method, arguments))
        signal.alarm(0)


if __name__ == "__main__":
    with suppress(EOFError, ConnectionError):
        main(Connection(int(sys.argv[1])))

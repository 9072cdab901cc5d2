"""The child process that works on constraints. It can be interrupted."""

from __future__ import annotations

import signal
from collections.abc import Callable
from typing import Any

from ferrule.constraints.spec import ConstraintError
from ferrule.core import child

INTERRUPT = signal.SIGUSR1
MEMORY_LIMIT = 1 << 30  # beyond what the libraries themselves take; on Linux the child also limits itself
TOO_MUCH_MEMORY = "it needs more memory than the limit of 1 GiB"


class Overdue(ConstraintError):
    """Load can cause this, so it says little about the constraint."""


class Interrupted(BaseException):
    """The call gave way to another. No `except Exception` within it can swallow this."""


class Child(child.Child):
    def __init__(self) -> None:
        super().__init__("ferrule.constraints.worker", MEMORY_LIMIT)

    def ask(self, message: object, meanwhile: Callable[[], None]) -> Any:
        try:
            return super().ask(message, meanwhile)
        except child.Crashed:
            raise Overdue("the process that worked on it crashed or ran out of memory") from None
        except MemoryError:
            raise ConstraintError(TOO_MUCH_MEMORY) from None

    def interrupt(self) -> None:
        """It answers with `Interrupted`, once it is out of native code."""
        self._process.send_signal(INTERRUPT)

"""Counts the time in which a process computes its models. As a program, it is `ferrule` under that clock."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from ferrule import _native

VARIABLE = "MODEL_CLOCK"  # names the file that the processes share


class ModelClock:
    def __init__(self, file: Path) -> None:
        self.file = file
        self._values = np.memmap(file, np.float64, "r+" if file.exists() else "w+", shape=2)

    @property
    def seconds(self) -> float:
        return float(self._values[0])

    @property
    def first_use(self) -> float:
        """On the monotonic clock."""
        return float(self._values[1])

    def reset(self) -> None:
        self._values[:] = 0

    def attach(self) -> None:
        for owner, name in ((_native.Program, "run"), (_native.Processor, "multiply")):
            setattr(owner, name, self._timed(getattr(owner, name)))

    def _timed(self, call: Callable[..., None]) -> Callable[..., None]:
        values = np.asarray(self._values)

        def timed(*arguments: Any, **options: Any) -> None:
            values[1] = values[1] or time.monotonic()
            started = time.thread_time()  # which leaves out any wait for the GIL or for a core
            call(*arguments, **options)
            values[0] += time.thread_time() - started

        return timed


if __name__ == "__main__":
    from ferrule.cli import main

    ModelClock(Path(os.environ[VARIABLE])).attach()
    sys.exit(main())

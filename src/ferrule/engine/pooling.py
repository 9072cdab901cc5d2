"""A sequence that is read in one step, and yields a vector instead of tokens."""

from __future__ import annotations

import time

import numpy as np

from ferrule.core.errors import FerruleError
from ferrule.core.output import Finish, Output
from ferrule.core.types import Floats, Mask
from ferrule.engine.sequence import Sequence, Surroundings
from ferrule.runners.picking import Logits
from ferrule.runners.protocol import Chunk

_STOP = Finish("stop")


class PoolingSequence(Sequence):
    _pooled: Floats | None = None

    def _prepare(self, surroundings: Surroundings) -> None:
        self.indivisible = self.has_begun = True

    @property
    def may_sample(self) -> bool:
        return False

    @property
    def first_row_needed(self) -> int:
        return len(self.tokens) - 1

    def chunk(self, count: int) -> tuple[Chunk, list[Mask | None]]:
        return Chunk(self.tokens, 0, self.pages, [count - 1], pooling=self.request.pooling), [None]

    def read(self, row: int, logits: Logits | FerruleError) -> None:
        if isinstance(logits, FerruleError):
            raise logits
        assert isinstance(logits, np.ndarray)
        if not np.isfinite(logits).all():
            raise FloatingPointError("the model's output is not finite")
        self._pooled, self.finish = logits, _STOP

    def take_output(self) -> Output | None:
        if not self.finish:
            return None
        pooled = self._pooled if self.finish.reason == "stop" else None
        return Output(choice=0, pooled=pooled, started=self.started, time=time.monotonic(), finish=self.finish)

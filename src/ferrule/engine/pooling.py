"""A sequence that is read in one step, and yields a vector instead of tokens."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ferrule.core.errors import FerruleError
from ferrule.core.output import Finish, Output
from ferrule.core.types import Floats, Mask
from ferrule.engine.sequence import Sequence
from ferrule.runners.picking import Logits
from ferrule.runners.protocol import Chunk


class PoolingSequence(Sequence):
    _pooled: Floats | None = None

    def begin(self) -> None:
        self.indivisible = True

    @property
    def _may_sample(self) -> bool:
        return False

    def chunk(self, count: int) -> tuple[Chunk, list[Mask | None]]:
        return Chunk(self.tokens, 0, self.pages, [count - 1], pooling=self.request.pooling), [None]

    def read(self, row: int, logits: Logits | FerruleError) -> None:
        if isinstance(logits, FerruleError):
            raise logits
        assert isinstance(logits, np.ndarray)
        if not np.isfinite(logits).all():
            raise FloatingPointError("the model's output is not finite")
        self._pooled, self.finish = logits, Finish("stop")

    def take_output(self) -> Output | None:
        output = super().take_output()
        return output and replace(output, pooled=self._pooled)

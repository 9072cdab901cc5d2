"""What the runners of pooling models share."""

from __future__ import annotations

from collections.abc import Sequence

from ferrule.core.request import EncoderInput
from ferrule.core.settings import Settings
from ferrule.core.types import Floats, Mask
from ferrule.model.abilities import Abilities
from ferrule.runners.pooling.classifier import Classifier
from ferrule.runners.pooling.embedder import Embedder
from ferrule.runners.protocol import PAGE_SIZE, StatePool, WindowPool
from ferrule.runners.sizing import chosen_context


class PoolingBase:
    page_bytes = 1  # nothing is cached, so pages only count the tokens of a step
    windows: WindowPool | None = None
    states: StatePool | None = None

    def __init__(self, head: Embedder | Classifier, longest: int, settings: Settings) -> None:
        self.head = head
        self.abilities = Abilities(pooler=head.pooler)
        trained = min(longest, head.longest or longest)
        self.context_length = chosen_context(settings, longest) if settings.max_model_len else trained
        self.page_count = -(-self.context_length // PAGE_SIZE) * settings.max_num_seqs

    def logits(self, hidden: list[Floats], masks: Sequence[Mask | None]) -> list[Floats]:
        return hidden

    def read_page(self, page: int) -> bytes:
        raise TypeError("a pooling model keeps no pages")

    def write_page(self, page: int, content: memoryview) -> None:
        raise TypeError("a pooling model keeps no pages")

    def release(self, source: EncoderInput) -> None:
        """Nothing outlives a step."""

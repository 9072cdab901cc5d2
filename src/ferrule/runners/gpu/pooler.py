"""Runs an encoder on the device."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ferrule.core.request import ImageSpan
from ferrule.core.settings import Settings
from ferrule.core.types import Floats
from ferrule.families.protocol import EncoderArchitecture
from ferrule.model.checkpoint import Checkpoint
from ferrule.runners import devices
from ferrule.runners.gpu.base import GpuBase
from ferrule.runners.gpu.plan import plan_step
from ferrule.runners.pooling.encoder import EncoderBase, Lookups, pages_for, require_all_read
from ferrule.runners.protocol import Chunk

_LEAST_PAGES = 1024  # in a pass


class GpuPoolingRunner(GpuBase, EncoderBase):
    def __init__(self, architecture: EncoderArchitecture, checkpoint: Checkpoint, settings: Settings) -> None:
        EncoderBase.__init__(self, architecture, checkpoint, settings)
        source = self._tensors(checkpoint)
        GpuBase.__init__(self, architecture, checkpoint.config, source, settings, self.context_length)
        require_all_read(self._weights.inventory, "GPU")
        self._pages_per_pass = max(_LEAST_PAGES, pages_for(self.context_length))
        with self._device.in_use(), devices.memory_at_launch():
            self._program.reserve_pages(self._pages_per_pass)

    def forward(self, chunks: Sequence[Chunk]) -> list[Floats]:
        with self._device.in_use(), devices.failing_one_step(self._device.place):
            return self._pooled(chunks)

    def _states(self, texts: Sequence[Chunk], lookups: Lookups, outputs: Sequence[int]) -> Floats:
        chunks, first_page = [], 0
        for text in texts:
            pages = range(first_page, first_page := first_page + pages_for(len(text.tokens)))
            whole = ImageSpan(0, len(text.tokens), is_mutual=True)  # its tokens see each other as an image's do
            chunks.append(Chunk(text.tokens, 0, pages, (), images=[whole]))
        plan = plan_step(chunks, (), self._program.busy_tiles, lookups)._replace(wanted=np.array(outputs, np.int64))
        states: Floats = self._program.run(plan).float().cpu().numpy()
        return states

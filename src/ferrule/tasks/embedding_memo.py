"""Teaching fits several heads and taggers to the same examples, and embeds each text once."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ferrule.core.types import Floats
from ferrule.tasks.encoder import Encoder, Words


class EmbeddingMemo:
    """It keeps all that it has seen, so keep it only while teaching."""

    def __init__(self, encoder: Encoder) -> None:
        self.encoder = encoder
        self._vectors: dict[str, Floats] = {}
        self._words: dict[str, Words] = {}

    async def embed(self, texts: Sequence[str]) -> Floats:
        if new := [text for text in dict.fromkeys(texts) if text not in self._vectors]:
            self._vectors.update(zip(new, await self.encoder.embed(new), strict=True))
        return np.stack([self._vectors[text] for text in texts])

    async def embed_words(self, text: str) -> Words:
        if text not in self._words:
            self._words[text] = await self.encoder.embed_words(text)
        return self._words[text]

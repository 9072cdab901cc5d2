"""Finds quotes by tagging each word from its embedding, with an encoder that has not been trained for it."""

from __future__ import annotations

import asyncio
from typing import Literal, Self

import numpy as np
from pydantic import model_validator

from ferrule.extraction.components.component import Trained
from ferrule.extraction.components.tags import TaggedWords, TagSet
from ferrule.extraction.components.word_features import word_features
from ferrule.extraction.document import Document, Words
from ferrule.extraction.models.encoder import Encoder
from ferrule.extraction.record import Record
from ferrule.extraction.schema import Schema
from ferrule.runners.pooling.activations import softmax

_SCALE, _LEAST_SCORE = 8.0, 0.01


class Tagger(Trained):
    kind: Literal["spans"] = "spans"
    tags: TagSet
    has_layout: bool = False
    outside_weight: float = 1.0  # of tag 0; ridge regression shrinks the rarer tags more

    @model_validator(mode="after")
    def _fits(self) -> Self:
        self.require_outputs(len(self.tags.names))
        return self

    async def fill(self, document: Document, encoder: Encoder, schema: Schema) -> Record:
        return await asyncio.to_thread(self._tag, document, await encoder.embed_words(document), schema)

    def _tag(self, document: Document, words: Words, schema: Schema) -> Record:
        outputs = np.concatenate([self.scores(block) for block in word_features(document, words, self.has_layout)])
        scores, openings = np.hsplit(outputs, [self.tags.tag_count])
        opens = openings > scores[:, 1::2].sum(1, keepdims=True) / 2
        logs = np.log(np.maximum(scores, _LEAST_SCORE))
        logs[:, 0] += np.log(self.outside_weight)
        tagged = TaggedWords(document.text, words.spans, logs, softmax(scores * _SCALE), opens)
        return self.tags.read(tagged, self.fields, schema)

"""Fits a tagger to examples."""

from __future__ import annotations

import asyncio
import random
from collections.abc import Sequence

import numpy as np

from ferrule.core.types import Floats
from ferrule.extraction.components.component import kernel
from ferrule.extraction.components.tagger import Tagger
from ferrule.extraction.components.word_features import BLOCK, word_features
from ferrule.extraction.document import Document
from ferrule.extraction.examples import Example
from ferrule.extraction.models.encoder import Encoder
from ferrule.extraction.schema import Schema
from ferrule.extraction.training.targets import Quote, quotes_of, tag_set, targets_of

_MOST_WORDS, _MOST_LANDMARKS = 60_000, 2500
_SHARPNESS, _RIDGE, _OUTSIDE_WEIGHT = 2.0, 0.05, 0.6


async def fit_tagger(names: Sequence[str], examples: Sequence[Example], schema: Schema, encoder: Encoder) -> Tagger:
    tags = await asyncio.to_thread(tag_set, names, examples, schema)
    features, targets = list[Floats](), list[np.ndarray]()
    for example in random.Random(0).sample(examples, len(examples)):
        if sum(map(len, targets)) >= _MOST_WORDS:
            break
        quotes = await asyncio.to_thread(quotes_of, example, tags, schema)
        for passage in _passages(example.document, quotes):
            words = await encoder.embed_words(passage)
            features += (block.astype(np.float16) for block in word_features(passage, words, True))
            own = targets_of(words.spans, passage.start, quotes, tags)
            targets.append(np.hstack([np.eye(tags.tag_count, dtype=bool)[own.tags], own.opens]))
    landmarks, weights = await _solve(np.concatenate(features), np.concatenate(targets))
    return Tagger(
        fields=tuple(names),
        encoder=encoder.model,
        sharpness=_SHARPNESS,
        vectors=landmarks,
        weights=weights,
        tags=tags,
        has_layout=True,
        outside_weight=_OUTSIDE_WEIGHT,
    )


def _passages(document: Document, quotes: Sequence[Quote]) -> list[Document]:
    """Of a long text: the first passage with a quote, and a few others with and without."""
    if not document.is_long:
        return [document]
    spans, draw = [quote.span for quote in quotes], random.Random(0)
    holding = [
        each for each in document.passages if any(each.start <= start and end <= each.end for start, end in spans)
    ]
    others = [each for each in document.passages if each not in holding]
    return holding[:1] + draw.sample(holding[1:], min(len(holding[1:]), 2)) + draw.sample(others, min(len(others), 1))


async def _solve(features: np.ndarray, targets: np.ndarray) -> tuple[Floats, Floats]:
    """Through a sample of the words. It goes a block at a time, to bound its memory and to let an abort in."""
    odds = np.where(targets[:, 0], 1.0, 3.0)  # words in quotes are the fewer, and matter more
    count = min(len(features), _MOST_LANDMARKS)
    drawn = np.random.default_rng(0).choice(len(features), count, replace=False, p=odds / odds.sum())
    landmarks = features[drawn].astype(np.float32)
    gram = _RIDGE * kernel(landmarks, landmarks, _SHARPNESS).astype(float) + 1e-6 * np.eye(count)
    sums = np.zeros((count, targets.shape[1]))

    def add(rows: slice) -> None:
        block = kernel(features[rows].astype(np.float32), landmarks, _SHARPNESS).astype(float)
        gram[:] += block.T @ block
        sums[:] += block.T @ targets[rows]

    for start in range(0, len(features), BLOCK):
        await asyncio.to_thread(add, slice(start, start + BLOCK))
    return landmarks, (await asyncio.to_thread(np.linalg.solve, gram, sums)).astype(np.float32)

"""Fits a tagger to examples, which say what their quotes are but not where they stand."""

from __future__ import annotations

import asyncio
import random
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ferrule.core.types import Floats
from ferrule.extraction.components.component import kernel
from ferrule.extraction.components.tagger import COMPOUND, Slot, Tagger
from ferrule.extraction.components.word_features import BLOCK, word_features
from ferrule.extraction.document import Document, Words
from ferrule.extraction.examples import Example, have_unique_quotes
from ferrule.extraction.locating import locate, mentions
from ferrule.extraction.models.encoder import Encoder
from ferrule.extraction.record import Path, Span, leaves
from ferrule.extraction.schema import Schema

_MOST_WORDS, _MOST_LANDMARKS = 60_000, 2500
_SHARPNESS, _RIDGE, _OUTSIDE_WEIGHT = 2.0, 0.05, 0.6


@dataclass(frozen=True)
class _Quote:
    span: Span
    slot: int
    opens_item: bool


def taggable_fields(schema: Schema, examples: Sequence[Example]) -> list[str]:
    """Those of strings alone, all of which stand in their texts."""
    values = [(each.text, path[0], value) for each in examples for path, value in _written(each, schema)]
    unquoted = {name for text, name, value in values if value not in text}
    return [name for name, field in schema.fields.items() if field.slots and name not in unquoted | examples[0].unknown]


async def fit_tagger(names: Sequence[str], examples: Sequence[Example], schema: Schema, encoder: Encoder) -> Tagger:
    slots = tuple((name, key) for name in names for key in schema.fields[name].slots)
    has_items = any(key is not None and schema.fields[name].is_list for name, key in slots)
    features, targets, cuts_compounds = list[Floats](), list[np.ndarray](), False
    for example in random.Random(0).sample(examples, len(examples)):
        if sum(map(len, targets)) >= _MOST_WORDS:
            break
        quotes = await asyncio.to_thread(_quotes, example, slots, schema)
        compounds = [found.span() for found in COMPOUND.finditer(example.text)]
        cuts_compounds |= any(start < edge < end for each in quotes for edge in each.span for start, end in compounds)
        for passage in _passages(example.document, quotes):
            words = await encoder.embed_words(passage)
            features += (block.astype(np.float16) for block in word_features(passage, words, True))
            targets.append(_targets(words, passage.start, quotes, len(slots)))
    landmarks, weights = await _solve(
        np.concatenate(features), np.concatenate(targets)[:, : 2 * len(slots) + 1 + has_items]
    )
    return Tagger(
        fields=tuple(names),
        encoder=encoder.model,
        sharpness=_SHARPNESS,
        vectors=landmarks,
        weights=weights,
        slots=slots,
        has_layout=True,
        has_items=has_items,
        outside_weight=_OUTSIDE_WEIGHT,
        has_unique_quotes=have_unique_quotes(schema, examples),
        keeps_compounds=not cuts_compounds,
    )


def _written(example: Example, schema: Schema) -> list[tuple[Path, str]]:
    return [(path, value) for path, value in leaves(example.written(schema)) if isinstance(value, str)]


def _quotes(example: Example, slots: Sequence[Slot], schema: Schema) -> list[_Quote]:
    """Nothing tells which mention of a value its labeller meant, so all count but for those of an item's keys."""
    numbers = {slot: number for number, slot in enumerate(slots)}

    def slot_of(path: Path) -> int | None:
        return numbers.get((str(path[0]), path[-1] if len(path) > 1 and isinstance(path[-1], str) else None))

    spans = locate(example.text, [each for each in _written(example, schema) if slot_of(each[0]) is not None])
    quotes, others, opened = list[_Quote](), list[_Quote](), set[Path]()
    for path, (span,) in sorted(spans.items(), key=lambda each: each[1]):
        slot, is_in_item = slot_of(path) or 0, len(path) > 2
        quotes.append(_Quote(span, slot, is_in_item and path[:2] not in opened))
        opened.add(path[:2])
        if not is_in_item:
            others += (_Quote(each, slot, False) for each in mentions(example.text, example.text[slice(*span)]))
    return quotes + others


def _passages(document: Document, quotes: Sequence[_Quote]) -> list[Document]:
    """Of a long text: the first passage with a quote, and a few others with and without."""
    if not document.is_long:
        return [document]
    spans, draw = [quote.span for quote in quotes], random.Random(0)
    holding = [
        each for each in document.passages if any(each.start <= start and end <= each.end for start, end in spans)
    ]
    others = [each for each in document.passages if each not in holding]
    return holding[:1] + draw.sample(holding[1:], min(len(holding[1:]), 2)) + draw.sample(others, min(len(others), 1))


def _targets(words: Words, offset: int, quotes: Sequence[_Quote], slot_count: int) -> np.ndarray:
    """For each word: its tag as one of many, and whether it opens an item."""
    starts, ends = np.array(words.spans).T + offset
    tags, opens = np.zeros(len(starts), int), np.zeros(len(starts), bool)
    for quote in quotes:
        inside = np.flatnonzero((starts < quote.span[1]) & (ends > quote.span[0]))
        if not tags[inside].any():
            tags[inside] = 2 * quote.slot + 2
            tags[inside[:1]], opens[inside[:1]] = 2 * quote.slot + 1, quote.opens_item
    return np.column_stack([np.eye(2 * slot_count + 1, dtype=bool)[tags], opens])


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

"""Finds quotes by tagging each word from its embedding, with no generation.

Tag 0 is for a word in no quote. Field number f has 2f + 1 for a quote's first word, and 2f + 2 for its others.
"""

from __future__ import annotations

import asyncio
import re
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from pydantic import JsonValue

from ferrule.core.types import Floats, Json
from ferrule.tasks.embedding_memo import EmbeddingMemo
from ferrule.tasks.encoder import Words
from ferrule.tasks.evidence import SpanFinder
from ferrule.tasks.examples import Example
from ferrule.tasks.heads import kernel, softmax
from ferrule.tasks.record_schema import RecordSchema

_MOST_WORDS, _MOST_LANDMARKS, _BLOCK = 30_000, 2500, 2000
_RIDGE, _SCALE = 0.05, 8.0
# How much a word's features hold of the text's mean, taken away; of its shape; and of each neighbour.
_CENTRING, _SHAPE, _NEIGHBOUR = 0.7, 0.35, 0.5
_SHAPES = 29


@dataclass(frozen=True, eq=False)
class Tagger:
    """Kernel ridge regression from words to tags, through a sample of the examples' words."""

    fields: tuple[str, ...]
    vectors: Floats  # [landmarks, features]
    weights: Floats  # [landmarks, tags]

    def tag(self, text: str, words: Words, schema: RecordSchema) -> tuple[Json, dict[str, float]]:
        """The values, and each field's probability. A field that needs a value and has none is in neither."""
        scores = np.concatenate([kernel(block, self.vectors) @ self.weights for block in _features(text, words)])
        probs = softmax(scores * _SCALE)
        tags = _likeliest_tags(np.log(np.maximum(scores, 0.01)))
        values, certainties = Json(), {}
        for number, name in enumerate(self.fields):
            own = slice(2 * number + 1, 2 * number + 3)
            is_own = (tags >= own.start) & (tags < own.stop)
            rightness = np.where(is_own, probs[np.arange(len(tags)), tags], 1 - probs[:, own].sum(1))
            runs = list(_runs(tags, own.start))
            if schema.fields[name].holds == "quote":
                runs.sort(key=lambda run: -probs[run[0], own.start])
            quotes = [text[words.spans[first][0] : words.spans[last][1]] for first, last in runs]
            if (value := _value(name, quotes, schema)) is not None:
                values |= value
                certainties[name] = float(rightness.clip(0, 1).prod())
        return values, certainties


def _value(name: str, quotes: Sequence[str], schema: RecordSchema) -> Json | None:
    """The field with its value, or {} to leave it out."""
    field = schema.fields[name]
    candidates: list[JsonValue] = [*quotes]
    if field.holds == "quotes":
        sound: list[JsonValue] = [quote for quote in dict.fromkeys(quotes) if schema.can_write(name, [quote])]
        candidates = [each for each in (candidates, sound) if each]
    for candidate in candidates:
        if schema.can_write(name, candidate):
            return {name: candidate}
    return {} if field.empty or name not in schema.schema.get("required", ()) else None


def _runs(tags: np.ndarray, opening: int) -> Iterator[tuple[int, int]]:
    for first in map(int, np.flatnonzero(tags == opening)):
        last = first
        while last + 1 < len(tags) and tags[last + 1] == opening + 1:
            last += 1
        yield first, last


def _likeliest_tags(scores: np.ndarray) -> np.ndarray:
    """Viterbi's algorithm, where a quote goes on only after it has begun."""
    steps = np.zeros((count := scores.shape[1], count))
    for inner in range(2, count, 2):
        steps[:, inner] = -np.inf
        steps[inner - 1 : inner + 1, inner] = 0
    totals, sources = scores[0] + steps[0], []
    for row in scores[1:]:
        options = totals[:, None] + steps
        sources.append(options.argmax(0))
        totals = options.max(0) + row
    tags = [totals.argmax()]
    for source in reversed(sources):
        tags.append(source[tags[-1]])
    return np.array(tags[::-1])


def _features(text: str, words: Words) -> Iterator[Floats]:
    """In blocks of words. Shapes tell what an encoder that reads only lower case cannot."""
    shapes = np.zeros((len(words.spans), _SHAPES + 3), np.float32)
    for row, (start, end) in zip(shapes, words.spans, strict=True):
        kinds = "".join(
            "A" if each.isupper() else "a" if each.islower() else "9" if each.isdigit() else each
            for each in text[start:end]
        )
        row[zlib.crc32(re.sub(r"(.)\1\1+", r"\1\1", kinds).encode()) % _SHAPES] = _SHAPE
        row[_SHAPES + {"A": 0, "9": 1}.get(kinds[0], 2)] = _SHAPE
    own = np.hstack([_unit(words.vectors - _CENTRING * words.vectors.mean(0)), shapes])
    edge = np.eye(1, own.shape[1], dtype=np.float32)
    neighbours = _NEIGHBOUR * np.vstack([edge, own, edge])
    for start in range(0, len(own), _BLOCK):
        end = min(start + _BLOCK, len(own))
        yield _unit(np.hstack([own[start:end], neighbours[start:end], neighbours[start + 2 : end + 2]]))


def _unit(rows: Floats) -> Floats:
    return np.asarray(rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-9), np.float32)


async def fit_tagger(schema: RecordSchema, examples: Sequence[Example], memo: EmbeddingMemo) -> Tagger | None:
    """For the fields that hold only quotes."""
    if not (fields := tuple(name for name, field in schema.fields.items() if field.holds)):
        return None
    features, tags = list[Floats](), list[int]()
    for example in examples:
        if len(tags) < _MOST_WORDS:
            words = await memo.embed_words(example.text)
            features += _features(example.text, words)
            tags += _true_tags(example, words, fields, schema)
    return await asyncio.to_thread(_solve, fields, np.concatenate(features), np.array(tags))


def _true_tags(example: Example, words: Words, fields: Sequence[str], schema: RecordSchema) -> list[int]:
    data = schema.parsing.quoted(example.data, example.text)
    assert isinstance(data, dict)
    quotes = [(quote, number) for number, name in enumerate(fields) for quote in schema.quotes(data.get(name), name)]
    tags, finder, (starts, ends) = np.zeros(len(words.spans), int), SpanFinder(example.text), np.array(words.spans).T
    for quote, number in sorted(quotes, key=lambda each: -len(each[0])):  # so that none is found inside a longer one
        for start, end in finder.spans([quote]):
            inside = np.flatnonzero((starts < end) & (ends > start))
            if not tags[inside].any():
                tags[inside] = 2 * number + 2
                tags[inside[:1]] = 2 * number + 1
    return list(tags)


def _solve(fields: tuple[str, ...], features: Floats, tags: np.ndarray) -> Tagger:
    odds = np.where(tags > 0, 3.0, 1.0)  # words in quotes are the fewer, and matter more
    count = min(len(tags), _MOST_LANDMARKS)
    landmarks = features[np.random.default_rng(0).choice(len(tags), count, replace=False, p=odds / odds.sum())]
    gram = _RIDGE * kernel(landmarks, landmarks).astype(np.float64) + 1e-6 * np.eye(count)
    sums = np.zeros((count, 2 * len(fields) + 1))
    for start in range(0, len(tags), _BLOCK):
        block = kernel(features[start : start + _BLOCK], landmarks).astype(np.float64)
        gram += block.T @ block
        sums += block.T @ np.eye(sums.shape[1])[tags[start : start + _BLOCK]]
    return Tagger(fields, landmarks, np.linalg.solve(gram, sums).astype(np.float32))

"""Finds quotes by tagging each word from its embedding, with no generation.

A slot is a field, or one key of a field's objects. Tag 0 is for a word in no quote. Slot number s has 2s + 1 for a
quote's first word, and 2s + 2 for its others. One more output may say whether a word opens an item of a list.
"""

from __future__ import annotations

import asyncio
import math
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple, Self

import numpy as np
import regex
from pydantic import JsonValue, model_validator

from ferrule.core.types import Json
from ferrule.extraction.certainty import Certainty
from ferrule.extraction.components.component import NOTHING, Context, Prediction, Trained
from ferrule.extraction.components.word_features import word_features
from ferrule.extraction.fields import Field
from ferrule.extraction.models.encoder import Words
from ferrule.extraction.record import Path, Span
from ferrule.extraction.schema import Schema
from ferrule.runners.pooling.activations import softmax

SOURCE = "spans"
COMPOUND = regex.compile(r"\p{L}+(?:[-'\u2019]\p{L}+)+")
_SCALE, _LEAST_SCORE = 8.0, 0.01

Slot = tuple[str, str | None]


class _Mention(NamedTuple):
    key: str | None
    span: Span
    quote: str
    strength: float  # of its first word
    prob: float
    opens_item: bool


_Item = dict[str | None, _Mention]


class Tagger(Trained):
    kind: Literal["spans"] = "spans"
    slots: tuple[Slot, ...]
    has_layout: bool = False
    has_items: bool = False
    outside_weight: float = 1.0  # of tag 0; ridge regression shrinks the rarer tags more
    has_unique_quotes: bool = False
    keeps_compounds: bool = False  # no example's quote ends inside a word such as Anne-Marie

    @model_validator(mode="after")
    def _fits(self) -> Self:
        self.require_outputs(2 * len(self.slots) + 1 + self.has_items)
        return self

    async def predict(self, text: str, context: Context) -> Prediction:
        if not await self.can_read(text, context):
            return NOTHING
        words = await context.encoders.named(self.encoder).embed_words(text)
        return await asyncio.to_thread(self._tag, text, words, context.schema)

    def _tag(self, text: str, words: Words, schema: Schema) -> Prediction:
        outputs = np.concatenate([self.scores(block) for block in word_features(text, words, self.has_layout)])
        scores = outputs[:, : 2 * len(self.slots) + 1]
        opens = outputs[:, -1] > scores[:, 1::2].sum(1) / 2
        logs = np.log(np.maximum(scores, _LEAST_SCORE))
        logs[:, 0] += np.log(self.outside_weight)
        probs, tags = softmax(scores * _SCALE), likeliest_tags(logs)
        chosen = probs[np.arange(len(tags)), tags]
        compounds = [found.span() for found in COMPOUND.finditer(text)] if self.keeps_compounds else []
        data, written, inner, spans = Json(), dict[str, float](), dict[Path, float](), dict[Path, tuple[Span, ...]]()
        for name in self.fields:
            firsts = {2 * number + 1: key for number, (field, key) in enumerate(self.slots) if field == name}
            mentions = []
            for first, last in _runs(tags, firsts):
                span = _widened((words.spans[first][0], words.spans[last][1]), compounds)
                sureness = float(chosen[first]), float(chosen[first : last + 1].prod())
                mentions.append(_Mention(firsts[tags[first]], span, text[slice(*span)], *sureness, bool(opens[first])))
            if (items := _items(name, mentions, schema, self.has_unique_quotes)) is None:
                continue
            field, own = schema.fields[name], [tag for first in firsts for tag in (first, first + 1)]
            written[name] = float(np.where(np.isin(tags, own), chosen, 1 - probs[:, own].sum(1)).clip(0, 1).prod())
            data |= {name: _value(items, field)} if items else schema.whole({}, [name])
            for index, item in enumerate(items):
                for key, mention in item.items():
                    path = tuple(step for step in (name, index if field.is_list else None, key) if step is not None)
                    spans[path] = (mention.span,)
                    inner |= {path: mention.prob} if len(path) > 1 else {}
        certainty = Certainty(math.prod(written.values()), written, inner=inner)
        return Prediction(data=data, sources=dict.fromkeys(written, SOURCE), certainty=certainty, spans=spans)


def _items(name: str, mentions: Sequence[_Mention], schema: Schema, is_unique: bool) -> list[_Item] | None:
    """The first reading that the field allows. None if it needs a value, and there is no such reading."""
    field = schema.fields[name]

    def is_allowed(items: list[_Item]) -> bool:
        return bool(items) and schema.can_write(name, _value(items, field))

    def readings() -> Iterator[list[_Item]]:
        strongest_first = sorted(mentions, key=lambda mention: -mention.strength)
        if field.is_list and None in field.slots:
            if not is_unique:
                yield [{each.key: each} for each in mentions]
            firsts = sorted({each.quote: each for each in reversed(mentions)}.values(), key=lambda each: each.span)
            yield (items := [{each.key: each} for each in firsts])
            yield [item for item in items if is_allowed([item])]
        elif field.is_list:
            yield (items := _objects(mentions))
            yield [item for item in items if is_allowed([item])]
        elif None in field.slots:
            yield from ([{each.key: each}] for each in strongest_first)
        elif mentions:
            yield [{mention.key: mention for mention in reversed(strongest_first)}]

    return next(filter(is_allowed, readings()), [] if field.empty or not field.is_required else None)


def _objects(mentions: Sequence[_Mention]) -> list[_Item]:
    """Each goes on until a word opens the next."""
    items: list[_Item] = []
    for mention in mentions:
        if not items or mention.opens_item:
            items.append({})
        rival = items[-1].get(mention.key)
        if rival is None or rival.strength < mention.strength:
            items[-1][mention.key] = mention
    return items


def _value(items: Sequence[_Item], field: Field) -> JsonValue:
    def of(item: _Item) -> JsonValue:
        if None in item:
            return item[None].quote
        keys = (key for key, takes_null in field.slots.items() if key is not None and (key in item or takes_null))
        return {key: item[key].quote if key in item else None for key in keys}

    return [of(item) for item in items] if field.is_list else of(items[0])


def _widened(span: Span, compounds: Sequence[Span]) -> Span:
    start, end = span
    return (
        next((first for first, last in compounds if first < start < last), start),
        next((last for first, last in compounds if first < end < last), end),
    )


def _runs(tags: np.ndarray, firsts: dict[int, str | None]) -> Iterator[tuple[int, int]]:
    for first in map(int, np.flatnonzero(np.isin(tags, list(firsts)))):
        last = first
        while last + 1 < len(tags) and tags[last + 1] == tags[first] + 1:
            last += 1
        yield first, last


def likeliest_tags(scores: np.ndarray) -> np.ndarray:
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

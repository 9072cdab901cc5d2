"""Finds quotes by tagging each word from its embedding, with no generation.

A slot is a field, or one key of a field's objects. Tag 0 is for a word in no quote. Slot number s has 2s + 1 for a
quote's first word, and 2s + 2 for its others. One more output may say whether a word opens an item of a list.
"""

from __future__ import annotations

import asyncio
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Literal, NamedTuple, Self

import numpy as np
import regex
from pydantic import model_validator

from ferrule.extraction.components.component import NOTHING, Context, Trained
from ferrule.extraction.components.word_features import word_features
from ferrule.extraction.document import Document, Words
from ferrule.extraction.fields import Field
from ferrule.extraction.record import Record, Span
from ferrule.extraction.schema import Schema
from ferrule.runners.pooling.activations import softmax

SOURCE = "spans"
COMPOUND = regex.compile(r"\p{L}+(?:[-'\u2019]\p{L}+)+")
_SCALE, _LEAST_SCORE = 8.0, 0.01

Slot = tuple[str, str | None]


class _Mention(NamedTuple):
    key: str | None
    quote: Record
    strength: float  # of its first word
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

    async def predict(self, document: Document, context: Context) -> Record:
        if not await self.can_read(document, context):
            return NOTHING
        words = await context.encoders.named(self.encoder).embed_words(document)
        return await asyncio.to_thread(self._tag, document, words, context.schema)

    def _tag(self, document: Document, words: Words, schema: Schema) -> Record:
        text, fields = document.text, {}
        outputs = np.concatenate([self.scores(block) for block in word_features(document, words, self.has_layout)])
        scores = outputs[:, : 2 * len(self.slots) + 1]
        opens = outputs[:, -1] > scores[:, 1::2].sum(1) / 2
        logs = np.log(np.maximum(scores, _LEAST_SCORE))
        logs[:, 0] += np.log(self.outside_weight)
        probs, tags = softmax(scores * _SCALE), likeliest_tags(logs)
        chosen = probs[np.arange(len(tags)), tags]
        compounds = [found.span() for found in COMPOUND.finditer(text)] if self.keeps_compounds else []
        for name in self.fields:
            firsts = {2 * number + 1: key for number, (field, key) in enumerate(self.slots) if field == name}
            mentions = []
            for first, last in _runs(tags, firsts):
                span = _widened((words.spans[first][0], words.spans[last][1]), compounds)
                quote = Record(text[slice(*span)], float(chosen[first : last + 1].prod()), SOURCE, (span,))
                mentions.append(_Mention(firsts[tags[first]], quote, float(chosen[first]), bool(opens[first])))
            if found := _first_allowed(name, mentions, schema, self.has_unique_quotes):
                own = [tag for first in firsts for tag in (first, first + 1)]
                score = np.where(np.isin(tags, own), chosen, 1 - probs[:, own].sum(1)).clip(0, 1).prod()
                fields[name] = replace(found, score=float(score))
        return Record.of_fields(fields)


def _first_allowed(name: str, mentions: Sequence[_Mention], schema: Schema, is_unique: bool) -> Record | None:
    """The first reading that the field allows. None if it needs a value, and there is no such reading."""
    field = schema.fields[name]

    def is_allowed(items: list[_Item]) -> bool:
        return bool(items) and schema.can_write(name, _record(items, field).data)

    def readings() -> Iterator[list[_Item]]:
        strongest_first = sorted(mentions, key=lambda mention: -mention.strength)
        if field.is_list and None in field.slots:
            if not is_unique:
                yield [{each.key: each} for each in mentions]
            firsts = sorted(
                {each.quote.data: each for each in reversed(mentions)}.values(), key=lambda each: each.quote.spans
            )
            yield (items := [{each.key: each} for each in firsts])
            yield [item for item in items if is_allowed([item])]
        elif field.is_list:
            yield (items := _objects(mentions))
            yield [item for item in items if is_allowed([item])]
        elif None in field.slots:
            yield from ([{each.key: each}] for each in strongest_first)
        elif mentions:
            yield [{mention.key: mention for mention in reversed(strongest_first)}]

    if items := next(filter(is_allowed, readings()), None):
        return _record(items, field)
    return Record(schema.whole({}, [name]).get(name), is_left_out=not field.empty) if field.may_be_missing else None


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


def _record(items: Sequence[_Item], field: Field) -> Record:
    def of(item: _Item) -> Record:
        if None in item:
            return item[None].quote
        keys = (key for key, takes_null in field.slots.items() if key is not None and (key in item or takes_null))
        return Record.of_fields({key: item[key].quote if key in item else Record(None) for key in keys})

    return Record.of_items(map(of, items), 1) if field.is_list else of(items[0])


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

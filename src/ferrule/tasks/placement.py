"""An untaught model finds the words that matter, but often puts them in the wrong field. The encoder sorts them."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from pydantic import JsonValue

from ferrule.constraints.words import boundaries
from ferrule.core.types import Floats, Json
from ferrule.tasks.encoder import Encoder
from ferrule.tasks.evidence import SURE, Certainty, Span
from ferrule.tasks.heads import label_text
from ferrule.tasks.record_schema import RecordSchema

_MODEL_WEIGHT = 0.2  # of the model's probability, beside the cosine of a quote and a field
_LEAST_SCORE = 0.3
_LIKELY = 0.5  # such a quote may stay in its field with any score: an id resembles no description


class _Quote(NamedTuple):
    text: str
    field: str  # where the model put it
    prob: float


class _Bid(NamedTuple):
    is_sure: bool
    score: float
    field: str
    quote: _Quote


@dataclass(frozen=True, eq=False)
class Placer:
    fields: tuple[str, ...]
    vectors: Floats  # of each field's name and description
    encoder: Encoder

    async def place(self, data: Json, certainty: Certainty, text: str, schema: RecordSchema) -> tuple[Json, Certainty]:
        """The best bids go first, and each word of the text goes to one field, unless the model is sure."""
        quotes = list(_quotes_of(self.fields, data, certainty, schema))
        if all(quote.prob >= SURE for quote in quotes):
            return data, certainty
        cosines = await self.encoder.embed([quote.text for quote in quotes]) @ self.vectors.T
        bids = [
            _bid(quote, field, cosine)
            for quote, row in zip(quotes, cosines.tolist(), strict=True)
            for field, cosine in zip(self.fields, row, strict=True)
        ]
        placed = _award(sorted(filter(None, bids), reverse=True), text, schema)
        values = {name: _value(placed.get(name, {}), name, schema) for name in self.fields}
        changed = {
            name: value
            for name, value in values.items()
            if {*schema.quotes(value, name)} != {*schema.quotes(data.get(name), name)}
            and (name in data or name in placed)
            and schema.can_write(name, value)
        }
        return data | changed, certainty.overruled(changed)


async def placer_for(fields: Sequence[str], schema: RecordSchema, encoder: Encoder) -> Placer:
    texts = [": ".join(filter(None, (label_text(name) or name, schema.fields[name].description))) for name in fields]
    return Placer(tuple(fields), await encoder.embed(texts), encoder)


def _quotes_of(fields: Sequence[str], data: Json, certainty: Certainty, schema: RecordSchema) -> Iterator[_Quote]:
    """A model readily writes a quote again, so a repeat is no likelier than the quote was before."""
    probs: dict[str, float] = {}
    for name in filter(fields.__contains__, data):
        texts = [text for text in schema.quotes(data[name], name) if text.strip()]
        for text in texts:
            probs[text] = min(probs.get(text, 1), certainty.of_field(name) ** (1 / len(texts)))
            yield _Quote(text, name, probs[text])


def _bid(quote: _Quote, field: str, cosine: float) -> _Bid | None:
    prob = quote.prob if field == quote.field else 0
    score = cosine + _MODEL_WEIGHT * prob
    return _Bid(prob >= SURE, score, field, quote) if score >= _LEAST_SCORE or prob >= _LIKELY else None


def _award(bids: Sequence[_Bid], text: str, schema: RecordSchema) -> dict[str, dict[str, Span]]:
    """For each field, its quotes and where they stand."""
    edges, taken = boundaries(text), bytearray(len(text))
    placed: dict[str, dict[str, Span]] = {}
    for bid in bids:
        quote, held = bid.quote.text, placed.get(bid.field, {})
        if quote in held or (held and schema.fields[bid.field].holds == "quote"):
            continue
        spans = [found.span() for found in re.finditer(re.escape(quote), text)]
        spans = [(start, end) for start, end in spans if edges[start] and edges[end]] or spans
        free = [(start, end) for start, end in spans if bid.is_sure or not any(taken[start:end])]
        if free and schema.can_write(bid.field, _value(more := held | {quote: free[0]}, bid.field, schema)):
            placed[bid.field] = more
            taken[slice(*free[0])] = b"\1" * len(quote)
    return placed


def _value(quotes: dict[str, Span], name: str, schema: RecordSchema) -> JsonValue:
    field, in_order = schema.fields[name], sorted(quotes, key=quotes.__getitem__)
    if not in_order:
        return None if field.empty == (None,) else []
    return [*in_order] if field.holds == "quotes" else in_order[0]

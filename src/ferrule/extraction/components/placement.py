"""An untaught model finds the words that matter, but often puts them in the wrong field. The encoder sorts them."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pydantic import JsonValue

from ferrule.extraction.components.component import Context
from ferrule.extraction.components.guesses import LIKELY, SURE
from ferrule.extraction.document import Document
from ferrule.extraction.locating import mentions
from ferrule.extraction.record import Record, Span, leaves
from ferrule.extraction.schema import Schema

_MODEL_WEIGHT = 0.2  # of the model's probability, beside the cosine of a quote and a field
_LEAST_SCORE = 0.2


class _Quote(NamedTuple):
    text: str
    field: str  # where the model put it
    prob: float


class _Bid(NamedTuple):
    is_sure: bool
    score: float
    field: str
    quote: _Quote


async def placed(record: Record, fields: Sequence[str], text: str, context: Context) -> Record:
    """The best bids go first, and each word of the text goes to one field, unless the model is sure."""
    schema, data, quotes = context.schema, record.data, list(_quotes_of(record.only(fields)))
    if all(quote.prob >= SURE for quote in quotes):
        return record
    encoder = await context.encoders.reader_of(text)
    topics = await encoder.embed_names(tuple(schema.fields[name].topic for name in fields))
    cosines = await encoder.embed([Document(quote.text) for quote in quotes]) @ topics.T
    cosines -= cosines.mean(1, keepdims=True)  # common words resemble every field, in some encoders more than in others
    bids = [
        _bid(quote, field, cosine)
        for quote, row in zip(quotes, cosines.tolist(), strict=True)
        for field, cosine in zip(fields, row, strict=True)
    ]
    awarded = _award(sorted(filter(None, bids), reverse=True), text, schema)
    values = {name: _value(awarded.get(name, {}), name, schema) for name in fields}
    changed = {
        name: value
        for name, value in values.items()
        if {*_texts(value)} != {*_texts(data.get(name))}
        and (name in data or name in awarded)
        and schema.can_write(name, value)
    }
    return record.overruled(changed)


def _texts(value: JsonValue) -> list[str]:
    return [str(text) for _, text in leaves(value)]


def _quotes_of(record: Record) -> Iterator[_Quote]:
    """A model readily writes a quote again, so a repeat is no likelier than the quote was before."""
    probs: dict[str, float] = {}
    for name, field in record.members.items():
        texts = [text for text in _texts(field.data) if text.strip()]
        for text in texts:
            probs[text] = min(probs.get(text, 1), field.score ** (1 / len(texts)))
            yield _Quote(text, name, probs[text])


def _bid(quote: _Quote, field: str, cosine: float) -> _Bid | None:
    """A likely quote may stay in its field with any score: an id resembles no description."""
    prob = quote.prob if field == quote.field else 0
    score = cosine + _MODEL_WEIGHT * prob
    return _Bid(prob >= SURE, score, field, quote) if score >= _LEAST_SCORE or prob >= LIKELY else None


def _award(bids: Sequence[_Bid], text: str, schema: Schema) -> dict[str, dict[str, Span]]:
    """For each field, its quotes and where they stand."""
    taken = bytearray(len(text))
    placed: dict[str, dict[str, Span]] = {}
    for bid in bids:
        quote, held = bid.quote.text, placed.get(bid.field, {})
        if quote in held or (held and not schema.fields[bid.field].is_list):
            continue
        spans = mentions(text, quote) or [found.span() for found in re.finditer(re.escape(quote), text)]
        free = [(start, end) for start, end in spans if bid.is_sure or not any(taken[start:end])]
        if free and schema.can_write(bid.field, _value(more := held | {quote: free[0]}, bid.field, schema)):
            placed[bid.field] = more
            taken[slice(*free[0])] = b"\1" * len(quote)
    return placed


def _value(quotes: dict[str, Span], name: str, schema: Schema) -> JsonValue:
    field, in_order = schema.fields[name], sorted(quotes, key=quotes.__getitem__)
    if not in_order:
        return None if field.empty == (None,) else []
    return [*in_order] if field.is_list else in_order[0]

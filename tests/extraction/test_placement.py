"""Sorting an untaught model's quotes into the fields that they fit."""

import asyncio

import numpy as np
import pytest

from ferrule import LLM
from ferrule.core.settings import DEFAULT_ENCODER
from ferrule.extraction.components import placement
from ferrule.extraction.components.component import Context
from ferrule.extraction.models.encoders import Encoders
from ferrule.extraction.record import Record
from ferrule.extraction.schema import Schema
from tests.support import record

QUOTE = {"type": "string", "x-quote": True}
OPTIONAL = QUOTE | {"type": ["string", "null"]}
SCHEMA = record(city=OPTIONAL, town=OPTIONAL | {"maxLength": 4}, code=OPTIONAL, fruit={"type": "array", "items": QUOTE})
EMPTY = {"city": None, "town": None, "code": None, "fruit": []}
TEXT = "Send a pear and a plum, X7, to New York."
MEANINGS = {"city": 0, "New York": 0, "York": 0, "town": 1, "code": 2, "fruit": 3, "pear": 3, "plum": 3}


class TableEncoder:
    def __init__(self, meanings=MEANINGS):
        self.meanings = meanings

    async def embed_names(self, texts):
        return np.eye(5)[[self.meanings.get(text, 4) for text in texts]]

    async def embed(self, documents):
        return await self.embed_names([each.text for each in documents])

    async def reader_of(self, text):
        return self


def placed(written, encoder=None, schema=SCHEMA, text=TEXT):
    """`written` has each field's value and its probability."""
    schema = Schema(schema)
    data = schema.whole({name: value for name, (value, _) in written.items()}, schema.fields)
    found = Record.of(data, 0.8, "", {(name,): prob for name, (_, prob) in written.items()})
    context = Context(schema, None, encoder or TableEncoder())
    return asyncio.run(placement.placed(found, list(schema.fields), text, context))


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        ({"code": ("New York", 0.6)}, {"city": "New York"}),
        ({"code": ("New York", 0.95), "city": ("Send", 0.1)}, {"code": "New York"}),
        ({"city": ("plum", 0.3), "fruit": (["pear"], 0.5)}, {"fruit": ["pear", "plum"]}),
        ({"code": ("X7", 0.6), "city": ("Send", 0.2)}, {"code": "X7"}),
        ({"city": ("New York", 0.7), "town": ("York", 0.6)}, {"city": "New York"}),
        ({"city": ("Send", 0.2), "town": ("Send", 0.99)}, {}),
        ({"city": ("York", 0.95), "town": ("York", 0.95), "code": ("a", 0.1)}, {"city": "York", "town": "York"}),
    ],
    ids=["moved", "sure", "in order", "likely", "overlapping", "repeat of a guess", "sure of both"],
)
def test_each_quote_ends_where_it_fits(written, expected):
    assert placed(written).data == EMPTY | expected


def test_a_quote_never_goes_to_a_field_that_it_would_break():
    assert placed({"code": ("New York", 0.3)}, TableEncoder(MEANINGS | {"New York": 1})).data == EMPTY


def test_a_changed_field_is_doubted():
    assert [each.score for each in placed({"code": ("New York", 0.6)}).members.values()] == pytest.approx(
        [0.2, 0.8, 0.4, 0.8]
    )


def test_fields_with_a_form_of_their_own_are_left_to_the_model():
    day = {"type": ["string", "null"], "x-parse": "date"}
    schema = record(free=OPTIONAL, needed=QUOTE, id=OPTIONAL | {"pattern": "^X"}, day=day)
    assert [name for name, field in Schema(schema).fields.items() if field.takes_any_words] == ["free", "needed"]


@pytest.mark.full
def test_a_real_encoder_knows_a_country_from_a_colour():
    encoder = Encoders(DEFAULT_ENCODER)
    schema = record(country=OPTIONAL, colour=OPTIONAL, animal=OPTIONAL)
    written = {"country": ("purple", 0.5), "animal": ("Portugal", 0.4)}
    data = placed(written, encoder, schema, "A purple van in Portugal").data
    encoder.close()
    assert data == {"country": "Portugal", "colour": "purple", "animal": None}


@pytest.mark.full
def test_placed_records_are_valid_and_have_their_spans(tiny_model):
    with LLM(tiny_model) as llm:
        (found,) = llm.extract(TEXT, SCHEMA, details=True, use_tqdm=False)
    schema = Schema(SCHEMA)
    assert schema.fault(found.value, TEXT) is None
    spans = [span for field in found.fields.values() for span in field.spans]
    assert [TEXT[start:end] for start, end in spans] == [quote for _, quote in schema.quotes(found.value)]

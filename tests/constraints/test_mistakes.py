"""Warnings for a schema that is probably not what its writer meant."""

import datetime
import decimal
from typing import Literal

import pytest
from pydantic import BaseModel, Field

from ferrule import Quote, Refusal
from ferrule.constraints.schema.mistakes import likely_mistakes, refuse_if_idle
from tests.support import record

TEXT = {"type": "string"}


@pytest.mark.parametrize(
    ("schema", "pointer", "fix"),
    [
        ({"type": "object", "properties": {"a": TEXT}, "requried": ["a"]}, "#", '"required"'),
        (record(a=TEXT | {"maxlength": 3}), "#/properties/a", '"maxLength"'),
        (record(a={"type": "array", "min_items": 3}), "#/properties/a", '"minItems"'),
        ({"$defs": {"a": {"tpye": "string"}}, "$ref": "#/$defs/a"}, "#/$defs/a", '"type"'),
        ({"anyOf": [TEXT | {"x-qoute": True}]}, "#/anyOf/0", '"x-quote"'),
        (TEXT | {"regex": "a"}, "#", '"pattern"'),
        (TEXT | {"format": "datetime"}, "#", '"date-time"'),
        (TEXT | {"maximum": 3}, "#", '"maxLength"'),
        ({"type": "array", "x-quote": True}, "#", '"items"'),
        ({"name": "out", "strict": True, "schema": record(a=TEXT)}, "#", 'value of "schema"'),
        ({"type": "json_schema", "json_schema": {"name": "out", "schema": TEXT}}, "#", '"json_schema.schema"'),
        ({"type": "function", "function": {"name": "f", "parameters": record()}}, "#", '"function.parameters"'),
        ({"customer": "string"}, "#", '"properties": {"customer": {"type": "string"}}'),
        ({"type": "object", "age": {"type": "integer"}}, "#", '"properties": {"age": {"type": "integer"}}'),
        (record(address={"city": "str"}), "#/properties/address", '"properties": {"city"'),
        ({"customer": "Dana", "age": 41}, "#", "any JSON"),
        ({"properties": {"customer": TEXT}, "required": ["Customer"]}, "#", "'customer'"),
        (TEXT | {"format": "iban"}, "#", "is ignored"),
        (record(a=TEXT | {"colour": "red"}), "#/properties/a", "is ignored"),
        ({"properties": {"a": TEXT, "additionalProperties": False}}, "#", "beside"),
    ],
)
def test_a_mistake_comes_with_its_fix(schema, pointer, fix):
    (warning,) = likely_mistakes({"": schema})
    assert warning["pointer"] == pointer and fix in warning["message"]


class Cat(BaseModel):
    kind: Literal["cat"]
    born: datetime.datetime


class Dog(BaseModel):
    kind: Literal["dog"]


class Order(BaseModel):
    pet: Cat | Dog = Field(discriminator="kind")
    total: decimal.Decimal = Field(ge=0, examples=[{"requried": 1}])
    notes: dict[str, list[Quote]] = {"maxlength": []}


@pytest.mark.parametrize(
    "schema",
    [
        Order.model_json_schema(),
        record(requried=TEXT, schema=record(a=TEXT), required=TEXT),
        {"const": {"maxlength": 1}, "x-internal": "string"},
        {"type": ["string", "integer"], "maximum": 3, "maxLength": 3},
        {},
        True,
    ],
)
def test_a_sound_schema_has_none(schema):
    assert likely_mistakes({"": schema}) == []
    refuse_if_idle("schema", {"": schema})


@pytest.mark.parametrize(
    "schema",
    [
        {"customer": "string"},
        {"title": "string", "description": "string"},
        {"name": "string", "type": "string"},
        {"customer": {"type": "string"}, "required": ["customer"]},
        {"type": "object", "age": {"type": "integer"}},
        {"type": "object", "propertes": {"a": TEXT}},
        {"customer": "Dana", "items_bought": ["lamp"]},
        {"name": "out", "strict": True, "schema": record(a=TEXT)},
        {"type": "json_schema", "json_schema": {"name": "out", "schema": TEXT}},
        {"name": "f", "description": "Finds.", "input_schema": record(a=TEXT)},
    ],
)
def test_one_that_enforces_nothing_is_refused_unless_another_is_sound(schema):
    with pytest.raises(Refusal, match="enforces nothing"):
        refuse_if_idle("schema", {"": schema})
    refuse_if_idle("tools", {"odd": schema, "sound": record(a=TEXT)})


def test_an_annotation_of_ones_own_is_no_reason_to_refuse():
    refuse_if_idle("schema", {"": TEXT | {"references": [{"url": "a"}], "source": {"type": "string"}}})


def test_odd_values_and_sheer_size_do_no_harm():
    odd = {"type": [[], {}], "properties": [], "required": [{}], "format": {}, "items": 3, "a": {"type": []}}
    assert len(likely_mistakes({"": odd, "tool": {"type": {}}})) == 1
    assert len(likely_mistakes({"": {"allOf": [{"requried": []}] * 50_000}})) == 20

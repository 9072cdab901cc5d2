"""Whatever is written under a model's schema passes that model's own validation."""

import datetime
import decimal
import enum
import ipaddress
import uuid
from typing import Annotated, Literal

import pydantic
import pytest
from pydantic import BaseModel, Field

from ferrule.admission.model_schema import schema_of_model
from ferrule.extraction.task import Task
from tests.constraints.harness import spec_of

Money = Annotated[decimal.Decimal, Field(max_digits=6, decimal_places=2)]
MONEY_PATTERN = r"^(?!^[-+.]*$)[+-]?0*(?:\d{0,4}|(?=[\d.]{1,7}0*$)\d{0,4}\.\d{0,2}0*$)"  # as Pydantic 2.12 writes it


class Team(enum.Enum):
    billing = "billing"
    bugs = "bugs"


class Refund(BaseModel):
    kind: Literal["refund"] = "refund"
    cents: int = Field(ge=1, le=999)


class Escalate(BaseModel):
    kind: Literal["escalate"] = "escalate"
    team: Team


class Tree(BaseModel):
    name: str = Field(max_length=4)
    children: list["Tree"] = []


TYPES = [
    set[Annotated[str, Field(max_length=1, pattern="^[ab]?$")]],
    Annotated[frozenset[Team], Field(min_length=2)],
    decimal.Decimal,
    decimal.Decimal | None,
    Annotated[Refund | Escalate, Field(discriminator="kind")],
    dict[Team, int],
    tuple[int, Team, float],
    Tree,
    *(pydantic.HttpUrl, pydantic.AnyUrl, pydantic.EmailStr, pydantic.UUID4, uuid.UUID),
    *(datetime.date, datetime.datetime, datetime.time, datetime.timedelta),
    *(ipaddress.IPv4Address, ipaddress.IPv6Address),
]


def validate_noise(harness, adapter, schema):
    compiled, texts = harness.compile(spec_of(schema)), set()
    for seed in range(25):
        texts.add(text := harness.write(compiled, harness.noise(seed), len(compiled.shortest.tokens) + 2 * seed)[0])
        adapter.validate_json(text)
    assert len(texts) > 1


@pytest.mark.parametrize("kind", TYPES, ids=lambda kind: str(kind)[-40:])
def test_ordinary_types(harness, kind):
    adapter = pydantic.TypeAdapter(kind)
    validate_noise(harness, adapter, adapter.json_schema())


def test_a_decimal_keeps_to_the_digits_of_its_pattern(harness):
    schema = {"anyOf": [{"type": "number"}, {"type": "string", "pattern": MONEY_PATTERN}]}
    validate_noise(harness, pydantic.TypeAdapter(Money), schema)
    assert harness.can_write(harness.compile(spec_of(schema)), "19.99")


def test_a_union_of_number_and_text_is_no_decimal(harness):
    compiled = harness.compile(spec_of(pydantic.TypeAdapter(float | str).json_schema()))
    assert harness.can_write(compiled, '"XL"') and harness.can_write(compiled, "10.5")


class Shift(BaseModel):
    start: pydantic.NaiveDatetime
    pay: int | decimal.Decimal | None


def test_a_model_given_as_a_class_gets_what_its_schema_leaves_unsaid(harness):
    schema = schema_of_model(Shift)
    validate_noise(harness, pydantic.TypeAdapter(Shift), schema)
    compiled = harness.compile(spec_of(schema))
    assert harness.can_write(compiled, '{"start": "2025-03-04T10:30:00", "pay": 19.99}')
    assert not harness.can_write(compiled, '{"start": "2025-03-04T10:30:00", "pay": "19.99"}')


def test_a_task_tells_the_model_what_it_may_write():
    task = Task(Shift)
    assert task.schema == schema_of_model(Shift) != Shift.model_json_schema()
    assert "- pay (integer or number or null if" in task.system


def test_a_model_that_writes_its_own_schema_keeps_it():
    class Own(BaseModel):
        @classmethod
        def model_json_schema(cls):
            return {"type": "object"}

    assert schema_of_model(Own) == {"type": "object"}

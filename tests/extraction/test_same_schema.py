import enum
from decimal import Decimal

from openai.lib._pydantic import to_strict_json_schema
from pydantic import BaseModel, Field, NaiveDatetime

from ferrule.admission.model_schema import schema_of_model
from ferrule.extraction.same_schema import difference, with_required


class Size(enum.Enum):
    SMALL = "small"


class Part(BaseModel):
    title: str | None = None
    count: int = 1
    parts: list["Part"] = []


class Order(BaseModel):
    size: Size = Field(description="written out by the client")
    part: Part | None = None
    total: Decimal
    placed: NaiveDatetime


def test_what_the_openai_client_sends_is_the_same_schema():
    assert difference(to_strict_json_schema(Order), schema_of_model(Order)) is None


def test_a_difference_is_found_behind_references():
    given = to_strict_json_schema(Order)
    given["$defs"]["Part"]["properties"]["count"]["minimum"] = 0
    assert difference(given, schema_of_model(Order)) == "#/properties/part/anyOf/0/properties/count/minimum"
    del given["$defs"]["Part"]["properties"]["title"]
    assert difference(given, schema_of_model(Order)) == "#/properties/part/anyOf/0/properties/title"
    assert difference({"$ref": "#"}, schema_of_model(Order)) == "#/$ref"


def test_fields_that_only_the_client_requires_get_their_defaults():
    schema = to_strict_json_schema(Order)
    found = with_required({"part": {"parts": [{"count": 2}]}}, schema, schema)
    assert found["part"] == {"title": None, "count": 1, "parts": [{"title": None, "count": 2, "parts": []}]}

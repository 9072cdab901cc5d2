"""Quotes that are found by tagging words."""

import itertools
import random

import numpy as np
import pytest

from ferrule import LLM
from ferrule.extraction.components.tags import likeliest_tags
from tests.support import record

QUOTE = {"type": "string", "x-quote": True}
NAMES = ["Ada Lowe", "Boris Grant", "Carmen Reyes", "Dmitri Volkov", "Elena Costa", "Farid Haddad"]
THINGS = ["kettle", "desk lamp", "printer", "coffee grinder", "toaster"]
SCHEMA = record(
    name=QUOTE | {"type": ["string", "null"]},
    things={"type": "array", "items": QUOTE},
    order=QUOTE | {"pattern": r"^ORD-\d+$"},
)


def examples():
    rng = random.Random(0)
    for number in range(150):
        name, things = rng.choice([None, *NAMES]), rng.sample(THINGS, 2)
        text = f"This is {name}. " * bool(name) + f"In ORD-{number}, the {things[0]} and the {things[1]} broke."
        yield {"text": text, "data": {"name": name, "things": things, "order": f"ORD-{number}"}}


@pytest.fixture(scope="module")
def extract(tiny_model):
    with LLM(tiny_model) as llm:
        yield lambda text: llm.extract(text, SCHEMA, examples=examples(), details=True, use_tqdm=False)[0]


@pytest.mark.full
def test_new_values_are_found_with_their_spans(extract):
    found = extract("This is Grace Hale. In ORD-900, the blender and the floor lamp broke.")
    assert found.value == {"name": "Grace Hale", "things": ["blender", "floor lamp"], "order": "ORD-900"}
    assert found.calibrated and found.fields["things"].spans == ((36, 43), (52, 62))


@pytest.mark.full
def test_a_text_past_the_encoders_context_is_tagged_to_its_end(extract):
    found = extract("In ORD-1, the kettle and the toaster broke. " * 60 + "This is Ada Lowe.")
    assert found.value["name"] == "Ada Lowe"


@pytest.mark.full
def test_a_needed_quote_that_it_does_not_find_is_left_to_the_model(extract):
    assert "no span" in extract("The kettle broke.").reason


@pytest.mark.full
def test_a_name_is_not_cut_at_its_hyphen(extract):
    found = extract("This is Anne-Marie Varga. In ORD-9, the kettle and the toaster broke.")
    assert found.value["name"] == "Anne-Marie Varga"


@pytest.mark.full
def test_the_items_of_a_list_are_found_with_a_span_for_each_value(tiny_model):
    def order(rng):
        lines = [{"count": rng.choice([None, *"2345"]), "thing": thing} for thing in rng.sample(THINGS, 3)]
        text = "\n".join(" ".join(filter(None, [line["count"], line["thing"], "(boxed)"])) for line in lines)
        return {"text": text, "data": {"lines": lines}}

    rng = random.Random(0)
    schema = record(lines={"type": "array", "items": record(count=QUOTE | {"type": ["string", "null"]}, thing=QUOTE)})
    with LLM(tiny_model) as llm:
        text = "2 toaster (boxed)\nprinter (boxed)\n2 kettle (boxed)"
        (found,) = llm.extract(text, schema, examples=[order(rng) for _ in range(60)], details=True, use_tqdm=False)
    assert [tuple(line.values()) for line in found.value["lines"]] == [
        ("2", "toaster"),
        (None, "printer"),
        ("2", "kettle"),
    ]
    count = found.values[3]
    assert (count.path, count.value, count.spans, count.source) == (("lines", 2, "count"), "2", ((34, 35),), "spans")


def test_the_tags_are_the_best_that_are_in_order():
    def is_in_order(tags):
        return all(tag % 2 or tag == 0 or before in (tag, tag - 1) for before, tag in itertools.pairwise((0, *tags)))

    for scores in np.random.default_rng(0).normal(size=(30, 4, 5)):
        valid = filter(is_in_order, itertools.product(range(5), repeat=4))
        assert tuple(likeliest_tags(scores)) == max(valid, key=lambda tags: scores[range(4), tags].sum())

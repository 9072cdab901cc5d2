"""From an example to its words' tags and back, and the windows that an encoder reads them in."""

import random

import numpy as np
import pytest

from ferrule.core.settings import ENGLISH_ENCODER, Settings
from ferrule.extraction.components.tags import TaggedWords
from ferrule.extraction.document import word_spans
from ferrule.extraction.examples import Example
from ferrule.extraction.models.windows import tokenize
from ferrule.extraction.schema import Schema
from ferrule.extraction.training.targets import quotes_of, tag_set, taggable_fields, targets_of
from ferrule.model.checkpoint import Checkpoint
from ferrule.model.language import load_language
from ferrule.runners.pooling.activations import softmax
from tests.support import record

QUOTE = {"type": "string", "x-quote": True}
MAYBE = {"anyOf": [QUOTE, {"type": "null"}]}


def listed(item, **keywords):
    return {"type": "array", "items": item, **keywords}


def read_back(example, schema, tags=None, insists=False):
    """As a model would that had learnt the example by heart."""
    tags = tags or tag_set(taggable_fields(schema, [example]), [example], schema)
    spans = word_spans(example.text)
    targets = targets_of(spans, 0, quotes_of(example, tags, schema), tags)
    logits = np.eye(tags.tag_count)[targets.tags] * 12
    words = TaggedWords(example.text, spans, logits, softmax(logits), targets.opens)
    return tags.read(words, list(schema.fields), schema, insists)


@pytest.mark.parametrize("seed", range(20))
def test_lists_within_the_items_of_lists_come_back_whole(seed):
    side = record(name=QUOTE, size=MAYBE)
    dish = record(count=MAYBE, name=QUOTE, notes=listed(QUOTE), sides=listed(side))
    schema = Schema(record(guest=record(name=QUOTE, room=MAYBE), dishes=listed(dish), codes=listed(QUOTE)))
    rng, said = random.Random(seed), []

    def word(chance=1.0):
        if rng.random() < chance:
            said.append(" ".join(f"w{len(said)}x{part}" for part in range(rng.randint(1, 2))))
            return said[-1]
        return None

    def some(make):
        return [make() for _ in range(rng.randint(0, 3))]

    def one_dish():
        own = {"count": word(0.5), "name": word(), "notes": some(word)}
        return own | {"sides": some(lambda: {"name": word(), "size": word(0.5)})}

    data = {"guest": {"name": word(), "room": word(0.5)}, "dishes": some(one_dish), "codes": some(word)}
    found = read_back(Example("", rng.choice([" ", " and "]).join(said), data), schema)
    assert found.data == data and found.score > 0.9


def test_a_recursive_schema_or_one_with_a_number_is_not_tagged():
    node = record(name=QUOTE, parts=listed({"$ref": "#/$defs/node"}))
    schema = record(tree={"$ref": "#/$defs/node"}, lines=listed(record(count={"type": "integer"})), name=QUOTE)
    fields = Schema(schema | {"$defs": {"node": node}}).fields
    assert [name for name, field in fields.items() if field.shape] == ["name"]


def test_too_many_items_keep_some_and_lose_their_confidence():
    example = Example("", "Ada and Bo and Cy", {"names": ["Ada", "Bo", "Cy"]})
    found = read_back(example, Schema(record(names=listed(QUOTE, maxItems=2))))
    assert len(found.data["names"]) == 2 and found.score < 0.01


def test_a_quote_that_is_required_is_looked_for_only_if_nothing_else_will():
    schema, example = Schema(record(name=QUOTE)), Example("", "Nobody", {})
    tags = tag_set(["name"], [example], schema)
    assert not read_back(example, schema, tags).members
    found = read_back(example, schema, tags, insists=True)
    assert found.data == {"name": "Nobody"} and found.score < 0.01


@pytest.fixture(params=["bytes", pytest.param("word pieces", marks=pytest.mark.full)])
def words_of(request, vocabulary):
    if request.param == "bytes":
        return vocabulary
    (checkpoint := Checkpoint(ENGLISH_ENCODER)).complete(with_code=False)
    return load_language(checkpoint, Settings(), writes=False).vocabulary


@pytest.mark.parametrize("count", [1, 17, 18, 19, 20, 21, 22, 23, 24, 25, 40, 41, 200])
def test_windows_speak_for_each_token_once(words_of, count):
    text = " ".join(random.Random(count).choices(["red", "lamp", "for", "two"], k=count))
    windows = tokenize(text, words_of, 24).windows
    assert [token for each in windows for token in each.ids[each.rows]] == words_of.encode(text)
    assert all(len(each.ids) <= 24 for each in windows)


def test_a_quote_can_end_between_two_marks_and_any_character_is_read(words_of):
    text = "Acme Inc., \ud800 \u200b 😀\nnext"
    tokenized = tokenize(text, words_of, 64)
    words = [text[start:end] for start, end in tokenized.spans]
    assert words[:4] == ["Acme", "Inc", ".", ","] and words[-1] == "next"
    assert (np.diff(tokenized.first_tokens) > 0).all()
    assert tokenize("a\nb", words_of, 64).windows != tokenize("a b", words_of, 64).windows

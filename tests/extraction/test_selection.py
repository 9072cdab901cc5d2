"""The rule that chooses a component for each field, with components whose answers are scripted."""

import asyncio

import pytest

from ferrule.extraction.components.component import Component, Context
from ferrule.extraction.examples import Example
from ferrule.extraction.record import Record
from ferrule.extraction.schema import Schema
from ferrule.extraction.training.held_out import folds
from ferrule.extraction.training.selection import Candidate, Selection
from tests.support import record

SCHEMA = Schema(record(n={"type": "integer"}))
EXAMPLES = [Example(f"line {number}", str(number), {"n": number}) for number in range(40)]


class Scripted(Component):
    name: str
    wrong_below: int
    taught: tuple[str, ...]

    async def predict(self, document, context):
        assert document.text not in self.taught
        number = int(document.text)
        return Record.of({"n": -1 if number < self.wrong_below else number}, 0.5 + number / 100, self.name)


def chosen(*mistakes):
    """The last count is the generator's."""

    def candidate(name, wrong_below):
        async def fit(examples):
            texts = [each.text for each in examples]
            return [Scripted(fields=("n",), name=name, wrong_below=wrong_below, taught=texts)]

        return Candidate(("n",), fit)

    *quick, generator = map(candidate, "abc", mistakes)
    return asyncio.run(Selection(EXAMPLES, Context(SCHEMA, None, None)).choose(quick, generator))


@pytest.mark.parametrize(
    ("mistakes", "names"), [((2, 0, 0), "ac"), ((9, 1, 0), "bc"), ((9, 9, 0), "c"), ((9, 8, 20), "ac")]
)
def test_the_quickest_that_none_clearly_beats_is_chosen(mistakes, names):
    components, calibration = chosen(*mistakes)
    assert "".join(each.name for each in components) == names and len(components[0].taught) == 40 and calibration


def test_it_leaves_what_it_is_unusually_unsure_of_to_a_generator_that_is_no_worse():
    assert chosen(5, 5)[0][0].floors == {"n": 0.55} and chosen(5, 30)[0][0].floors == {}


def test_examples_with_the_same_quote_share_a_fold():
    examples = [Example("", f"Name{number % 6}, {number}", {"name": f"Name{number % 6}"}) for number in range(30)]
    names = [{each.data["name"] for each in fold} for fold in folds(examples, 5, SCHEMA)]
    assert len(names) == 5 and sum(map(len, names)) == 6


def test_a_label_that_stands_in_its_texts_is_in_every_fold():
    labels = ["spa", "gym", "wifi", "pets"]
    examples = [Example("", f"The {label}, {day}", {"topic": label}) for label in labels for day in range(30)]
    found = folds(examples, 3, Schema(record(topic={"enum": labels})))
    assert all({each.data["topic"] for each in fold} == set(labels) for fold in found)

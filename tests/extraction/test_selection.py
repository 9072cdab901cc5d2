"""The rule that chooses a component for each field, with components whose answers are scripted."""

import asyncio

import pytest

from ferrule.extraction.certainty import Certainty
from ferrule.extraction.components.component import Component, Context, Prediction
from ferrule.extraction.examples import Example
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

    async def predict(self, text, context):
        assert text not in self.taught
        sure = 0.5 + int(text) / 100
        data = {"n": -1 if int(text) < self.wrong_below else int(text)}
        return Prediction(data=data, sources={"n": self.name}, certainty=Certainty(sure, {"n": sure}))


def chosen(*mistakes):
    """The last count is the generator's."""

    def candidate(name, wrong_below):
        async def fit(examples):
            return Scripted(fields=("n",), name=name, wrong_below=wrong_below, taught=[each.text for each in examples])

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
    names = [{each.data["name"] for each in fold} for fold in folds(examples, 5)]
    assert len(names) == 5 and sum(map(len, names)) == 6

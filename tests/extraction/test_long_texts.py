"""Splitting, asking about each part, and merging."""

import asyncio
import json
import math
import random
import re
from itertools import pairwise

import pytest

from ferrule import LLM, Refusal, SamplingParams
from ferrule.constraints.schema.places import Place
from ferrule.core.errors import TooLong
from ferrule.extraction.components.merging import located, merged
from ferrule.extraction.document import Document
from ferrule.extraction.models.encoders import Encoders
from ferrule.extraction.outcome import Reply
from ferrule.extraction.pipeline import Fitted, Pipeline
from ferrule.extraction.record import Record
from ferrule.extraction.task import Task
from ferrule.extraction.training.prompting import plain_generator, untaught
from tests.support import record

QUOTE = {"type": "string", "x-quote": True}
CODES = record(codes={"type": "array", "items": QUOTE})


class CodeFinder:
    """Answers rightly, for a text of at most `most` characters."""

    context_length, is_ferrule = 1000, False

    def __init__(self, most):
        self.most, self.answered = most, []

    async def answer(self, question):
        if len(question.text) > self.most:
            raise TooLong(None, "This model's maximum context length is 1000 tokens.")
        if "poison" in question.text:
            raise Refusal("max_tokens", "the answer did not fit")
        self.answered.append(question.text)
        answer = json.dumps({"codes": re.findall(r"K\d+", question.text)})
        return Reply(text=answer, prompt_tokens=1, completion_tokens=1, token_probs=[(len(answer), 0.9)])


def extracted(text, backend, schema=CODES):
    fitted = Fitted(components=(plain_generator(task := Task(schema)),))
    return asyncio.run(Pipeline(task, backend, Encoders(None), fitted, has_details=True).extract(text))


def merge(text, parts, schema):
    """Each part has its span, its data and its score."""
    offers = [located(Record.of(data, score, ""), Document(text[a:b], a)) for (a, b), data, score in parts]
    return merged(offers, [Place.root(schema)])


def document(words, seed=0):
    chance = random.Random(seed)
    return " ".join(f"K{chance.randrange(900)}" if chance.random() < 0.05 else "word" for _ in range(words))


@pytest.mark.parametrize("pieces", [["word ", "end. ", "\n", "\n\n"], ["水", "壶。"], ["x"], ["word "]])
@pytest.mark.parametrize("size", [133, 6000])
def test_parts_cover_the_text_and_overlap(pieces, size):
    text = "".join(random.Random(0).choices(pieces, k=20_000))
    parts = [(part.start, part.end) for part in Document(text).parts(size)]
    assert (parts[0][0], parts[-1][1]) == (0, len(text)) and all(end - start <= size for start, end in parts)
    assert all(one[1] - other[0] >= size // 10 for one, other in pairwise(parts))
    assert sum(end - start for start, end in parts) < 1.25 * len(text)
    assert "word " not in pieces or all(text[start - 1].isspace() for start, _ in parts[1:])


@pytest.mark.parametrize("most", [1000, 300])
@pytest.mark.parametrize("seed", range(3))
def test_parts_give_what_the_whole_text_gives(most, seed):
    text = document(4000, seed)
    whole, in_parts = extracted(text, roomy := CodeFinder(len(text))), extracted(text, tight := CodeFinder(most))
    assert roomy.answered == [text] and in_parts.reply.prompt_tokens == len(tight.answered) > 20
    assert in_parts.value == whole.value and len(set(whole.value["codes"])) < len(whole.value["codes"])
    assert in_parts.evidence.fields["codes"].spans == whole.evidence.fields["codes"].spans


def test_nothing_is_left_out_in_silence():
    text = document(1000)
    assert re.match(r"in characters \d+ to \d+ .*max_tokens", extracted(text + " poison", CodeFinder(1000)).error)
    assert "context length" in extracted(text, CodeFinder(10)).error
    few = record(codes=CODES["properties"]["codes"] | {"maxItems": 30})
    assert "maxItems" in extracted(text, CodeFinder(1000), few).error


def test_the_rule_for_each_kind_of_value():
    text, tags = "Ada Lowe and Bo", {"type": "array"}
    schema = record(who=QUOTE, paid={}, count={}, note={}, inner=record(tags=tags, names=CODES["properties"]["codes"]))
    first = {"who": "Ada", "paid": True, "count": 0, "note": None, "inner": {"tags": ["a"], "names": ["Ada"]}}
    second = {
        "who": "Bo",
        "paid": False,
        "count": None,
        "note": None,
        "inner": {"tags": ["b", "a"], "names": ["Ada Lowe"]},
    }
    found = merge(text, [((0, 3), first, 0.2), ((0, 15), second, 0.8)], schema)
    assert found.data == first | {"who": "Bo", "inner": {"tags": ["a", "b"], "names": ["Ada Lowe"]}}
    who, name = found.members["who"], dict(found.values())["inner", "names", 0]
    assert (who.spans, who.rivals, who.score, name.spans) == (
        ((13, 15),),
        ("Ada",),
        pytest.approx(0.8 * 0.8),
        ((0, 8),),
    )
    unsure = merge(text, [((0, 3), first, math.nan), ((0, 15), second, math.nan)], schema)
    assert unsure.data["who"] == "Ada" and math.isnan(unsure.score)


@pytest.mark.parametrize(("second", "count"), [((0, 29), 1), ((12, 29), 2)], ids=["in the overlap", "twice"])
def test_an_item_is_a_repeat_only_on_the_same_span(second, count):
    charges, schema = {"charges": [{"item": "Parking", "cost": 12}]}, record(charges={"type": "array"})
    found = merge("Parking, 12. Then Parking, 12", [((0, 12), charges, 1), (second, charges, 1)], schema)
    assert len(found.data["charges"]) == count


def test_required_quotes_may_stand_in_different_parts(tiny_model):
    code, day = QUOTE | {"pattern": "^<[0-9]>$"}, {"type": "string", "format": "date", "x-parse": "date"}
    schema = record(code=code, inner={"$ref": "#/$defs/inner"}) | {"$defs": {"inner": record(day=day)}}
    text = f"<7> {'filler ' * 700}13/01/2018"
    with LLM(tiny_model, max_model_len=512) as llm:
        found, lacking = llm.extract(
            [text, text[4:]], schema, details=True, sampling_params=SamplingParams(max_tokens=64)
        )
    assert found.value == {"code": "<7>", "inner": {"day": "2018-01-13"}} and "code allows no span" in lacking.reason
    assert [text[slice(*span)] for each in found.fields.values() for span in each.spans] == ["<7>", "13/01/2018"]


class TotalFinder:
    """Quotes the first number after "total", or else guesses."""

    context_length, is_ferrule = 100_000, True

    def __init__(self):
        self.lengths = []

    async def answer(self, question):
        self.lengths.append(len(question.text))
        found = re.search(r"(?:total is|zzz) (\d+)", question.text)
        answer = json.dumps({"total": found[1] if found else question.text.split()[1]})
        tokens = [(len(answer) - 2, 1), (2, 0.9 if found else 0.3)]
        return Reply(text=answer, prompt_tokens=1, completion_tokens=1, token_probs=tokens)


@pytest.fixture(scope="module")
def from_passages():
    def extract(*sentences):
        filler = "The garden was quiet in the evening, and the birds had gone. " * 100
        task, backend, text = Task(record(total=QUOTE)), TotalFinder(), filler + filler.join(sentences) + filler
        fitted = Fitted(components=untaught(task, ["total"], encoders))
        found = asyncio.run(Pipeline(task, backend, encoders, fitted, has_details=True).extract(text))
        return found, text, max(backend.lengths)

    encoders = Encoders("auto")
    yield extract
    encoders.close()


@pytest.mark.full
def test_a_quote_is_taken_from_the_passages_that_bear_on_it(from_passages):
    found, text, longest = from_passages("Room 480 is ours. ", "The total is 480 euros. ")
    assert found.value == {"total": "480"} and longest < 1000 and not found.warnings
    assert found.evidence.values[0].spans == ((text.rindex("480"), text.rindex("480") + 3),)


@pytest.mark.full
def test_passages_that_disagree_mark_the_row(from_passages):
    found, _, _ = from_passages("The total is 480 euros. ", "The total is 95 euros. ")
    assert "total needs review" in found.warnings[0] and found.evidence.confidence < 0.7


@pytest.mark.full
def test_where_no_passage_gives_a_likely_quote_the_whole_text_is_read(from_passages):
    found, text, longest = from_passages(*["A total solar eclipse, in total. "] * 4, "zzz 7. ")
    assert found.value == {"total": "7"} and longest == len(text)

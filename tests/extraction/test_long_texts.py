"""Splitting, asking about each part, and merging."""

import asyncio
import json
import random
import re
from itertools import pairwise

import pytest

from ferrule import LLM, Refusal, SamplingParams
from ferrule.extraction.certainty import Certainty
from ferrule.extraction.components.component import Prediction
from ferrule.extraction.components.generator import plain_generator
from ferrule.extraction.components.merging import merge
from ferrule.extraction.components.splitting import split
from ferrule.extraction.models.encoders import Encoders
from ferrule.extraction.pipeline import Fitted, Pipeline
from ferrule.extraction.record import Reply
from ferrule.extraction.task import Task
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
            raise Refusal(None, "This model's maximum context length is 1000 tokens.")
        if "poison" in question.text:
            raise Refusal("max_tokens", "the answer did not fit")
        self.answered.append(question.text)
        answer = json.dumps({"codes": re.findall(r"K\d+", question.text)})
        return Reply(text=answer, prompt_tokens=1, completion_tokens=1, token_probs=[(len(answer), 0.9)])


def extracted(text, backend, schema=CODES):
    fitted = Fitted(components=(plain_generator(task := Task(schema)),))
    return asyncio.run(Pipeline(task, backend, Encoders(None), fitted, has_details=True).extract(text))


def part(span, data, prob=None):
    return span, Prediction(data=data, sources={}, certainty=prob and Certainty(prob, {}, prob))


def document(words, seed=0):
    chance = random.Random(seed)
    return " ".join(f"K{chance.randrange(900)}" if chance.random() < 0.05 else "word" for _ in range(words))


@pytest.mark.parametrize("pieces", [["word ", "end. ", "\n", "\n\n"], ["水", "壶。"], ["x"], ["word "]])
@pytest.mark.parametrize("size", [133, 6000])
def test_parts_cover_the_text_and_overlap(pieces, size):
    text = "".join(random.Random(0).choices(pieces, k=20_000))
    parts = list(split(text, (0, len(text)), size))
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
    parts = [part((0, 3), first, 0.2), part((0, 15), second, 0.8)]
    merged = merge(text, parts, schema)
    assert merged.data == first | {"who": "Bo", "inner": {"tags": ["a", "b"], "names": ["Ada Lowe"]}}
    assert merged.spans == {("who",): ((13, 15),), ("inner", "names", 0): ((0, 8),)}
    assert merged.doubts == {"who": "who needs review: another part of the text gave 'Ada'"}
    assert merged.certainty.of_field("who") == pytest.approx(0.8 * 0.8)
    unsure = merge(text, [part(span, each.data) for span, each in parts], schema)
    assert (unsure.data["who"], unsure.certainty) == ("Ada", None)


@pytest.mark.parametrize(("second", "count"), [((0, 29), 1), ((12, 29), 2)], ids=["in the overlap", "twice"])
def test_an_item_is_a_repeat_only_on_the_same_span(second, count):
    charges, schema = {"charges": [{"item": "Parking", "cost": 12}]}, record(charges={"type": "array"})
    merged = merge("Parking, 12. Then Parking, 12", [part((0, 12), charges), part(second, charges)], schema)
    assert len(merged.data["charges"]) == count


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

import pytest

from ferrule import LLM, Refusal
from tests.support import refusal

LABELS = ["positive", "positively awful", 'say "no"']
TEXTS = ["I love this kettle. " * 8, "It broke."]


def test_the_route_gives_the_same_as_a_decision(server, llm):
    body = {"input": TEXTS, "labels": LABELS, "instructions": "How does the writer feel?", "calibrate": True}
    reply = server.http.post("/classify", json=body).json()
    expected = llm.classify(TEXTS, LABELS, instructions=body["instructions"], calibrate=True)
    assert [(each["label"], each["probs"]) for each in reply["data"]] == [
        (each.label, [*each.probs.values()]) for each in expected
    ]
    question = {"type": "choice", "instructions": body["instructions"], "criteria": dict.fromkeys(LABELS)}
    assert llm.decide(TEXTS[1], {"feeling": question})["feeling"].probabilities == expected[1].probs
    assert llm.classify(TEXTS, LABELS, instructions=body["instructions"], calibrate=False) != expected


@pytest.mark.parametrize("model", ["google/flan-t5-small", "distilbert/distilgpt2"])
def test_models_without_a_chat_template(model):
    with LLM(model) as llm:
        good, bad = llm.classify(
            ["A wonderful, happy film.", "A terrible, boring film."], ["positive", "negative"], calibrate=True
        )
        assert good.probs["positive"] > bad.probs["positive"]
        assert llm.extract("Order 4711 is late.", {"type": "string", "x-quote": True, "pattern": r"^\d{4}$"}) == [
            "4711"
        ]


def test_a_classifier_has_its_own_labels():
    with LLM("distilbert/distilbert-base-uncased-finetuned-sst-2-english") as llm:
        assert [each.label for each in llm.classify(["I love it.", "I hate it."])] == ["POSITIVE", "NEGATIVE"]
        with pytest.raises(Refusal, match="labels"):
            llm.classify("Hi", ["a", "b"])


@pytest.mark.parametrize(
    ("changes", "param"),
    [
        *(({"labels": labels}, "labels") for labels in (None, "ab", ["a"], ["a", "a"], ["a", " "], ["a", 1])),
        ({"input": ["a"] * 1000, "labels": [str(number) for number in range(40)]}, "labels"),
        ({"input": ""}, "input"),
        ({"input": "word " * 9000}, "input"),
        ({"truncate_prompt_tokens": 5}, "truncate_prompt_tokens"),
    ],
)
def test_refusals(server, changes, param):
    assert refusal(server.http.post("/classify", json={"input": "Hi", "labels": LABELS} | changes))["param"] == param

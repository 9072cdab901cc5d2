import numpy as np
import pytest
import torch

from ferrule import LLM, Refusal
from tests.support import reference, refusal

LABELS = ["positive", "positively awful", 'say "no"']
TEXTS = ["I love this kettle. " * 8, "It broke."]


@pytest.mark.full
def test_probabilities_are_those_of_whole_labels(tiny_model, vocabulary):
    model = reference(tiny_model)

    def logprobs(text, shown):
        question = f"Text: {text}\n\nClassify the text." + f" The labels are: {', '.join(LABELS)}." * shown
        prompt = vocabulary.encode(f'{question}|The label that fits the text best is "')
        for label in LABELS:
            tokens = vocabulary.encode(label + '"')
            rows = model(torch.tensor([prompt + tokens])).logits[0, len(prompt) - 1 : -1].double().log_softmax(-1)
            yield rows.gather(1, torch.tensor(tokens)[:, None]).sum().item()

    with LLM(tiny_model, dtype="float32", chat_template="{{ messages[0].content }}|{{ messages[1].content }}") as llm:
        for calibrate in (False, True):
            for text, result in zip(
                TEXTS, llm.classify(TEXTS, LABELS, calibrate=calibrate, show_labels=calibrate), strict=True
            ):
                expected = torch.tensor(
                    np.array([*logprobs(text, calibrate)]) - calibrate * np.array([*logprobs("N/A", calibrate)])
                ).softmax(0)
                assert result.probs == pytest.approx(dict(zip(LABELS, expected.tolist(), strict=True)), rel=0.01)
                assert result.label == LABELS[expected.argmax()]


def test_the_route_gives_the_same_and_computes_the_prompt_once(server, llm):
    body = {"input": TEXTS, "labels": LABELS, "instructions": "How does the writer feel?", "calibrate": True}
    reply = server.http.post("/classify", json=body).json()
    expected = llm.classify(TEXTS, LABELS, instructions=body["instructions"], calibrate=True)
    assert [(each["label"], each["probs"]) for each in reply["data"]] == [
        (each.label, [*each.probs.values()]) for each in expected
    ]
    usage = server.http.post("/classify", json={"input": TEXTS[0] * 5, "labels": LABELS, "cache_salt": "new"}).json()[
        "usage"
    ]
    assert (
        usage["prompt_tokens"] - usage["prompt_tokens_details"]["cached_tokens"] < usage["prompt_tokens"] / 3 + 2 * 24
    )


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
        ({"input": ["a"] * 1000}, "labels"),
        ({"input": ""}, "input"),
        ({"input": "word " * 9000}, "input"),
        ({"truncate_prompt_tokens": 5}, "truncate_prompt_tokens"),
    ],
)
def test_refusals(server, changes, param):
    assert refusal(server.http.post("/classify", json={"input": "Hi", "labels": LABELS} | changes))["param"] == param

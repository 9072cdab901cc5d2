"""`LLM.decide`, with a model that writes, with encoders, and with what was taught."""

import numpy as np
import pytest
import torch

from ferrule import LLM, Decision, Extractor, Refusal
from ferrule.tasks.decisions import generative
from tests.support import CROSS_ENCODER, EMBEDDER, record, reference

TEXT = "My kettle leaks, and I want my money back."
OPTIONS = ["repair now", "repair later", "repair", 'say "no"', "refund"]
QUESTIONS = {
    "team": {"type": "choice", "instructions": "Which team?", "criteria": dict.fromkeys(OPTIONS)},
    "angry": {"type": "noul", "instructions": "Is the writer angry?", "criteria": {"true": "They complain"}},
    "urgency": {"type": "score", "instructions": "How urgent?", "criteria": ["can wait", "this week", "today"]},
}
TOPIC = {"type": "choice", "criteria": {"football": None, "cooking": "food and recipes", "banking": None}}
NLI = "cross-encoder/nli-MiniLM2-L6-H768"


@pytest.mark.full
def test_probabilities_are_those_of_the_model_less_its_liking(tiny_model, vocabulary):
    model = reference(tiny_model)
    paths = [[*vocabulary.encode(option + '"'), vocabulary.eos_ids[0]] for option in OPTIONS]

    def logprobs(text):
        """Token by token, among the tokens with which some option goes on."""
        prompt = vocabulary.encode(
            f'Text: {text}\n\nWhich team? The options are: {", ".join(OPTIONS)}.|The answer is "'
        )
        for path in paths:
            rows = model(torch.tensor([prompt + path])).logits[0, len(prompt) - 1 : -1].double()
            ways = [list({other[at] for other in paths if other[:at] == path[:at]}) for at in range(len(path))]
            yield sum(
                (row[token] - row[own].logsumexp(0)).item() for row, token, own in zip(rows, path, ways, strict=True)
            )

    liking = np.mean([[*logprobs(text)] for text in generative._NEUTRAL_TEXTS], 0)
    expected = torch.tensor((np.array([*logprobs(TEXT)]) - liking) / generative._TEMPERATURES["choice"]).softmax(0)
    with LLM(tiny_model, dtype="float32", chat_template="{{ messages[0].content }}|{{ messages[1].content }}") as llm:
        found = llm.decide(TEXT, QUESTIONS)["team"]
    assert found.probabilities == pytest.approx(dict(zip(OPTIONS, expected.tolist(), strict=True)), rel=0.001)


def test_an_answer_depends_on_no_other_question_and_the_state_is_computed_once(llm, monkeypatch):
    state, rows = TEXT * 60, []
    questions = QUESTIONS | {f"q{number}": {"type": "noul", "instructions": f"Is it {number}?"} for number in range(13)}
    llm.decide("Another text.", questions)
    monkeypatch.setattr(llm._service.engine, "on_step", rows.append)
    together = llm.decide(state, questions)
    assert sum(rows) < 2.2 * len(llm._service.model.vocabulary.encode(state))
    assert all(llm.decide(state, {name: questions[name]})[name] == together[name] for name in [*QUESTIONS, "q7"])


def test_options_that_begin_differently_share_one_sequence(llm, vocabulary, monkeypatch):
    words = [piece.decode() for piece in vocabulary.pieces if piece.isalpha() and piece.islower() and len(piece) > 5]
    words = [word for word in words if len(vocabulary.spell(word.encode())) == 1][:255]
    questions, engine, requests = (
        {"word": {"type": "choice", "criteria": dict.fromkeys(words)}},
        llm._service.engine,
        [],
    )
    llm.decide("Another text.", questions)
    monkeypatch.setattr(engine, "submit", lambda *sent, submit=engine.submit: requests.append(sent) or submit(*sent))
    probabilities = llm.decide(TEXT, questions)["word"].probabilities
    assert len(requests) == 1 and list(probabilities) == words and sum(probabilities.values()) == pytest.approx(1)


def test_a_state_may_be_json_or_a_chat(llm):
    chat = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": [{"type": "text", "text": "Ho"}]}]
    assert llm.decide({"où": [1]}, QUESTIONS) == llm.decide('{"où": [1]}', QUESTIONS)
    assert llm.decide(chat, QUESTIONS) == llm.decide("user: Hi\nassistant: Ho", QUESTIONS)


def test_a_control_token_in_a_state_or_a_question_stays_text(llm, vocabulary, monkeypatch):
    engine, prompts, mark = llm._service.engine, [], "<|im_start|>"
    monkeypatch.setattr(
        engine, "submit", lambda *sent, submit=engine.submit: prompts.append(sent[0].prompt) or submit(*sent)
    )
    llm.decide(mark, {"q": {"type": "choice", "instructions": mark, "criteria": {mark: mark, f"{mark}!": None}}})
    assert {prompt.count(vocabulary.encode(mark)[0]) for prompt in prompts} == {3}  # system, user and assistant


@pytest.mark.parametrize(
    ("kind", "probs", "choice", "score", "confidence"),
    [
        ("choice", [0.25, 0.25, 0.25, 0.25], "0", 1.5, 0),
        ("choice", [0.1, 0.7, 0.1, 0.1], "1", 1.2, 0.6),
        ("score", [0, 0.8, 0.2], "1", 1.2, 0.7),
        ("score", [0.8, 0, 0.2], "0", 0.4, 0.4),
        ("score", [1.0], "0", 0, 1),
    ],
)
def test_what_follows_from_the_probabilities(kind, probs, choice, score, confidence):
    decision = Decision(type=kind, probabilities={str(place): prob for place, prob in enumerate(probs)})
    assert (decision.choice, decision.score, decision.confidence) == (
        choice,
        pytest.approx(score),
        pytest.approx(confidence),
    )


@pytest.mark.parametrize(
    ("state", "questions", "param"),
    [
        (" ", QUESTIONS, "state"),
        (5, QUESTIONS, "state"),
        ({"a": {1}}, QUESTIONS, "state"),
        ("\ud800", QUESTIONS, "state"),
        ("word " * 9000, QUESTIONS, "state"),
        ([{"role": "user", "content": [{"type": "image_url", "image_url": {"url": "data:,"}}]}], QUESTIONS, "images"),
        (TEXT, {}, "questions"),
        (TEXT, [TOPIC], "questions"),
        (TEXT, {str(number): TOPIC for number in range(401)}, "questions"),
        (TEXT, {"q": {"type": "box"}}, "questions.q.type"),
        (TEXT, {"q": TOPIC | {"labels": {}}}, "questions.q"),
        (TEXT, {"q": TOPIC | {"criteria": dict.fromkeys(map(str, range(256)))}}, "questions.q.criteria"),
        (TEXT, {"q": {"type": "score", "criteria": ["low", "low"]}}, "questions.q.criteria"),
        (TEXT, {"q": {"type": "noul", "criteria": {"maybe": "So"}}}, "questions.q.criteria"),
    ],
    ids=lambda value: str(value)[:20].encode(errors="replace").decode(),
)
def test_refusals(llm, state, questions, param):
    with pytest.raises(Refusal) as raised:
        llm.decide(state, questions)
    assert raised.value.param == param


@pytest.mark.parametrize("model", [EMBEDDER, pytest.param(NLI, marks=pytest.mark.full)])
def test_an_encoder_decides(model):
    questions = {"topic": TOPIC, "food": {"type": "noul", "instructions": "Someone is baking food in an oven."}}
    with LLM(model) as llm:
        cake = llm.decide("She is baking a cake in the oven for our dinner.", questions)
        goal = llm.decide("The striker scored a late goal in the football match.", questions)
    assert [each.choice for each in (*cake.values(), *goal.values())] == ["cooking", "yes", "football", "no"]


def test_a_model_with_classes_of_its_own_is_refused():
    with LLM(CROSS_ENCODER) as llm, pytest.raises(Refusal, match="classes of its own"):
        llm.decide(TEXT, QUESTIONS)


@pytest.mark.full
def test_a_fitted_folder_answers_the_questions_that_are_named_after_its_labels(tmp_path):
    things = {
        "A": ["bread", "soup", "rice", "cake", "pasta", "salad"],
        "B": ["tennis", "golf", "rugby", "judo", "hockey", "polo"],
    }
    forms = {
        True: ["I love {}.", "How wonderful {} is!", "I really enjoy {}."],
        False: ["I hate {}.", "How awful {} is!", "I can't stand {}."],
    }
    examples = [
        {"text": form.format(thing), "data": {"code": code, "likes": likes}}
        for code in things
        for thing in things[code]
        for likes in forms
        for form in forms[likes]
    ]
    with Extractor(record(code={"enum": ["A", "B"]}, likes={"type": "boolean"}), encoder=EMBEDDER) as extractor:
        extractor.fit(examples).save(tmp_path / "fitted")
    questions = {"code": {"type": "choice", "criteria": {"B": None, "A": None}}, "likes": {"type": "noul"}}
    with LLM(tuned=tmp_path / "fitted") as llm:
        found, (extracted,) = llm.decide("I hate pizza.", questions), llm.extract("I hate pizza.", details=True)
        with pytest.raises(Refusal, match=r"questions\.code.*'C'.*taught"):
            llm.decide(TEXT, {"code": {"type": "choice", "criteria": {"A": None, "C": None}}})
    assert (found["code"].choice, found["likes"].choice) == ("A", "no")
    assert found["code"].probabilities["A"] == pytest.approx(extracted.fields["code"].confidence, abs=0.02)

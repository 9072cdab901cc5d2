"""Drafts change how many passes an answer takes, and nothing else."""

import pytest

from ferrule import LLM, SamplingParams
from ferrule.core.errors import StartupError
from ferrule.engine.draft_model import DraftModel
from ferrule.engine.pacing import Pacer
from ferrule.engine.speculation import _SECONDS_PER_GUESS, Drafter
from tests.support import EMBEDDER, SMALL, record

TEXT = "Ines Ekberg of Lisbon wrote that the coffee grinder arrived with a cracked lid and no manual."
COPY = [{"role": "user", "content": f"Repeat this sentence exactly: {TEXT}"}]
SCHEMA = record(
    name={"type": "string"}, complaint={"type": "string", "maxLength": 60}, mood={"enum": ["calm", "cross"]}
)
CASES = [
    {"temperature": 0},
    {"temperature": 0, "max_tokens": 9, "stop": "Lisbon wrote"},
    {"temperature": 0.8, "logprobs": 2, "n": 2, "min_tokens": 30},
    {"temperature": 0, "bad_words": ["coffee grinder"], "repetition_penalty": 1.1, "frequency_penalty": 0.2},
    {"temperature": 0, "structured_outputs": {"json": SCHEMA}},
    {"temperature": 0.7, "structured_outputs": {"json": SCHEMA}, "logprobs": 1, "prompt_logprobs": 0},
    {"temperature": 0, "structured_outputs": {"json": SCHEMA}, "max_tokens": 26, "logprobs": 0},
    {"temperature": 0, "structured_outputs": {"regex": r"[\w ]+\.?"}, "stop_token_ids": [351]},
    {"temperature": 0, "structured_outputs": {"grammar": 'start: W | start " " W\nW: /[A-Za-z]+/'}},
]


def answers(llm, monkeypatch):
    runner, passes, results = llm._service.model.runner, [], []
    forward = runner.forward
    monkeypatch.setattr(runner, "forward", lambda chunks: passes.append(1) or forward(chunks))
    for fields in CASES:
        passes.clear()
        (result,) = llm.chat(COPY, SamplingParams(**{"seed": 5, "max_tokens": 60, "on_length": "close"} | fields))
        results.append((result.outputs, len(passes)))
    engine = llm._service.engine
    engine.call(engine.scheduler.audit).result()
    return results


@pytest.mark.parametrize("eager", [False, True])
def test_the_same_answers_in_fewer_passes(llm, monkeypatch, eager):
    with LLM(SMALL, speculation=False) as plain:
        expected = answers(plain, monkeypatch)
    if eager:
        monkeypatch.setattr(Pacer, "draft_pays", lambda *_: True)
    drafted = answers(llm, monkeypatch)
    assert [outputs for outputs, _ in drafted] == [outputs for outputs, _ in expected]
    if eager:
        assert drafted[0][1] < expected[0][1] / 2 and drafted[4][1] < expected[4][1]


def test_a_draft_model_changes_no_answer_and_guesses_under_constraints_too(monkeypatch):
    with LLM(SMALL, speculation=False) as plain:
        expected = answers(plain, monkeypatch)
    monkeypatch.setattr(Pacer, "draft_pays", lambda *_: True)
    monkeypatch.setattr(Drafter, "_candidates", lambda *_: [])
    with LLM(SMALL, speculative_model=SMALL) as twins:
        drafted = answers(twins, monkeypatch)
    assert [outputs for outputs, _ in drafted] == [outputs for outputs, _ in expected]
    assert all(drafted[case][1] < expected[case][1] / 2 for case in (0, 2, 4, 5))


@pytest.fixture
def guesses(monkeypatch):
    lengths, logits_after = [], DraftModel.logits_after
    monkeypatch.setattr(
        DraftModel,
        "logits_after",
        lambda self, owner, tokens: lengths.append(len(tokens)) or logits_after(self, owner, tokens),
    )
    return lengths


def test_a_draft_model_that_guesses_wrongly_steps_aside(tiny_model, guesses, monkeypatch):
    monkeypatch.setattr(
        Pacer, "draft_pays", lambda self, chance, *rest: chance > (0.02 if rest[-1] in (0, _SECONDS_PER_GUESS) else 0.2)
    )
    with LLM(SMALL, speculative_model=str(tiny_model)) as llm:
        llm.generate("A tale of the sea:", SamplingParams(temperature=0, max_tokens=120, ignore_eos=True))
    assert 0 < len(guesses) < 60


def test_a_draft_model_reads_the_ends_of_a_long_text_and_follows_many_sequences(tiny_model, guesses, monkeypatch):
    monkeypatch.setattr(Pacer, "draft_pays", lambda self, chance, rows, *_: rows < 12)
    monkeypatch.setattr("ferrule.runners.drafts._CONTEXT", 64)
    prompts = [{"prompt_token_ids": list(range(100, 100 + length))} for length in (1, 5, 31, 33, 70, 150)]
    params = SamplingParams(seed=1, max_tokens=80, ignore_eos=True)
    with LLM(tiny_model, speculative_model=str(tiny_model)) as llm, LLM(tiny_model, speculation=False) as plain:
        assert [each.outputs for each in llm.generate(prompts, params)] == [
            each.outputs for each in plain.generate(prompts, params)
        ]
    assert max(guesses) > 150


@pytest.mark.parametrize(
    ("model", "settings", "cause"),
    [
        (SMALL, {"speculative_model": "ibm-granite/granite-4.0-350m"}, "another tokenizer"),
        (SMALL, {"speculative_model": EMBEDDER}, "needs a decoder"),
        (SMALL, {"speculative_model": "/no/such/folder"}, "--speculative-model /no/such/folder cannot be loaded"),
        (SMALL, {"speculative_model": SMALL, "speculation": False}, "--no-speculation"),
        (EMBEDDER, {"speculative_model": SMALL}, "has an encoder"),
    ],
)
def test_a_draft_model_that_cannot_help_is_refused(model, settings, cause):
    with pytest.raises(StartupError, match=cause):
        LLM(model, **settings)


def test_a_draft_pays_alone_but_never_in_a_full_batch():
    pacer = Pacer(384)
    for _ in range(20):
        pacer.record(1, 0.012)
        pacer.record(100, 0.3)
    assert pacer.draft_pays(0.3, 1, 1, sequences=1)
    assert not pacer.draft_pays(0.3, 1, 8, sequences=1)
    assert not pacer.draft_pays(0.99, 16, 1, sequences=16)
    assert not pacer.draft_pays(0.3, 1, 1, sequences=1, seconds=0.01)

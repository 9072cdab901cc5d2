"""Drafts change how many passes an answer takes, and nothing else."""

import pytest

from ferrule import LLM, SamplingParams
from ferrule.engine.pacing import Pacer
from tests.support import SMALL, record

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


def test_a_draft_pays_alone_but_never_in_a_full_batch():
    pacer = Pacer(384)
    for _ in range(20):
        pacer.record(1, 0.012)
        pacer.record(100, 0.3)
    assert pacer.draft_pays(0.3, 1, 1, sequences=1)
    assert not pacer.draft_pays(0.3, 1, 8, sequences=1)
    assert not pacer.draft_pays(0.99, 16, 1, sequences=16)

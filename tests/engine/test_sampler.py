import random

import numpy as np
import pytest

from ferrule import LLM, _native
from ferrule.admission.request_input import Options
from ferrule.admission.sampling import SamplingRules
from ferrule.core.params import SamplingParams
from ferrule.core.request import Request, Sampling
from ferrule.engine.sampler import Sampler, _penalize


@pytest.mark.parametrize("seed", range(5))
def test_bad_words_ban_what_a_plain_search_finds(vocabulary, seed):
    rng, parts = random.Random(seed), [" cat", " dog", " the"]
    words = ["".join(rng.choices(parts, k=rng.randint(2, 4))) for _ in range(8)] + [" owl"]
    spellings = [vocabulary.encode(text) for word in words for text in (word, word[1:])]
    sampling = SamplingRules(vocabulary, {}, 20).resolve(SamplingParams(bad_words=words), Options(), (1, 99), False)
    sampler, written = Sampler(Request(prompt=(1,), sampling=sampling), 0, vocabulary), []
    known = {token for tokens in spellings for token in tokens}
    for _ in range(60):
        banned = {last for *lead, last in spellings if not lead or written[-len(lead) :] == lead}
        assert (sampler.restrict(None, written) == ~vocabulary.mask_of(banned)).all()
        assert {token for token in known if sampler.objection(token, written)} == banned
        written += vocabulary.encode(rng.choice(parts))


def test_sampling_and_scores_use_the_kernel_that_was_asked_for(tiny_model, monkeypatch):
    asked = set()

    def watch(name, own):
        monkeypatch.setattr(_native, name, lambda *arguments: asked.add((name, arguments[-1])) or own(*arguments))

    watch("sample", _native.sample)
    watch("log_sum_exp", _native.log_sum_exp)
    with LLM(tiny_model, kernel="portable") as llm:
        llm.generate("Hello", SamplingParams(max_tokens=2, logprobs=1))
    assert asked == {("sample", "portable"), ("log_sum_exp", "portable")}


def test_a_draw_after_a_guess_is_the_draw_once_that_is_written(vocabulary):
    rules = Sampling(max_tokens=99, repetition_penalty=2, frequency_penalty=0.5, null_bias={b"name": 7})
    written, guessed = vocabulary.encode('{"cat": "cat", "na'), vocabulary.encode('me":')
    found = []
    for tokens, ahead in (written, tuple(guessed)), (written + guessed, ()):
        draw, logits = Sampler(Request(prompt=(1,), sampling=rules), 0, vocabulary).draw(tokens, ahead), np.ones(49152)
        _penalize(logits, draw.penalties)
        found.append((draw.key, logits.tolist()))
    assert found[0] == found[1]
    assert set(logits[vocabulary.empty_value_ids]) == {8}
    assert (logits[1], logits[guessed[0]]) == (0.5, 0)


@pytest.mark.parametrize("window", [1, 3, 20, 64])
def test_penalties_in_a_window_are_those_of_a_plain_count(vocabulary, window):
    rng = random.Random(window)
    prompt, written = tuple(rng.choices(range(30), k=12)), []
    rules = Sampling(max_tokens=99, repetition_penalty=2, frequency_penalty=0.25, penalty_window=window)
    sampler = Sampler(Request(prompt=prompt, sampling=rules), 0, vocabulary)
    for _ in range(40):
        guessed, logits = rng.choices(range(30), k=rng.randint(0, 2)), np.ones(49152)
        _penalize(logits, sampler.draw(written, tuple(guessed)).penalties)
        recent, answer = [*prompt, *written, *guessed][-window:], [*written, *guessed][-window:]
        assert logits[:30].tolist() == [1 / (1 + (each in recent)) - answer.count(each) / 4 for each in range(30)]
        written.append(rng.randrange(30))

import random

import pytest

from ferrule import LLM, _native
from ferrule.admission.request_input import Options
from ferrule.admission.sampling import SamplingRules
from ferrule.core.params import SamplingParams
from ferrule.core.request import Request
from ferrule.engine.sampler import Sampler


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

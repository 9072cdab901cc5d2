import random

import pytest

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

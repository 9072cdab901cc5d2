import numpy as np
import pytest

from ferrule import _native

LOGITS = np.random.default_rng(0).standard_normal(70, np.float32) * 2
MASK = np.uint32([0x0F0F0F0F, 0, 0xFFFFFFFF])


def probabilities(mask, temperature, top_k, top_p, min_p):
    weights = np.exp((LOGITS.astype(float) - LOGITS.max()) / temperature)
    if mask is not None:
        weights *= np.unpackbits(mask.view(np.uint8), bitorder="little")[:70]
    order = np.argsort(-weights)
    weights[order[top_k or 70 :]] = 0
    weights[order[np.cumsum(weights[order]) - weights[order] >= top_p * weights.sum()]] = 0
    weights[weights < min_p * weights.max()] = 0
    return weights / weights.sum()


@pytest.mark.parametrize("mask", [None, MASK])
@pytest.mark.parametrize(
    "rule",
    [(1, 0, 1, 0), (0.5, 0, 1, 0), (3, 5, 1, 0), (2, 0, 0.7, 0), (2, 0, 1, 0.3), (2, 20, 0.8, 0.2), (1, 0, 1e-9, 1)],
)
def test_draws_follow_the_distribution(mask, rule):
    draws, expected = 20000, probabilities(mask, *rule)
    counts = np.bincount([_native.sample(LOGITS, mask, *rule, key) for key in range(draws)], minlength=70)
    assert not counts[expected == 0].any()
    assert (np.abs(counts - draws * expected) <= 5 * np.sqrt(draws * expected) + 2).all()


@pytest.mark.parametrize("temperature", [0, 1e-45, 1e-6])
def test_cold_sampling_is_greedy(temperature):
    assert _native.sample(LOGITS, None, temperature, 0, 1, 0, 1) == LOGITS.argmax()


def test_masking_other_tokens_does_not_change_a_pick():
    allowed = np.unpackbits(MASK.view(np.uint8), bitorder="little")
    picks = [[_native.sample(LOGITS, mask, 1, 0, 1, 0, key) for mask in (None, MASK)] for key in range(300)]
    kept = [free == masked for free, masked in picks if allowed[free]]
    assert len(kept) > 20 and all(kept)


def test_nothing_to_pick():
    assert _native.sample(LOGITS, np.zeros(3, np.uint32), 1, 0, 1, 0, 0) == -1
    assert _native.sample(LOGITS * np.nan, None, 0, 0, 1, 0, 0) == -1


def test_log_sum_exp():
    assert _native.log_sum_exp(LOGITS) == pytest.approx(np.logaddexp.reduce(LOGITS.astype(float)), abs=1e-5)

"""Picks and scores on the device, against the CPU's own."""

import random

import numpy as np
import pytest
import torch

from ferrule import _native
from ferrule.core.request import Bias
from ferrule.engine.sampler import _penalize, prob_among, score
from ferrule.runners.gpu import kernels, sampling, twins
from ferrule.runners.gpu.device import Device
from ferrule.runners.gpu.rows import answer
from ferrule.runners.picking import Draw, Penalties, Question, Scoring
from tests.runners.gpu.kernel_cases import DEVICE

SIZE = 333


def random_mask(rng):
    words = [rng.getrandbits(32) & rng.getrandbits(32) for _ in range(-(-SIZE // 32))]
    return rng.choice([None, np.array(words, np.uint32)])


def random_draw(rng, is_open):
    def table():
        return Bias(np.array(rng.sample(range(SIZE), 99)), np.float32([rng.uniform(-2, 2) for _ in range(99)]))

    penalties = rng.choice([None, Penalties([table(), table()], table().tokens, 1.3, table())])
    cuts = (0, 1, 0) if is_open else (rng.choice([0, 1, 7, 50, 999]), rng.choice([1, 0.8, 0.01]), rng.choice([0, 0.2]))
    return Draw(rng.choice([0, 0.7, 1.5, 1e-35][is_open:]), *cuts, rng.getrandbits(64), penalties, rng.random() < 0.5)


def rows_of(logits, questions, module=twins):
    return answer(Device(torch.device(DEVICE), module), torch.tensor(logits, device=DEVICE), questions)


def coarse_logits(seed, rows):
    """With many ties, as in 16 bits."""
    return (np.random.default_rng(seed).normal(0, 8, (rows, SIZE)).round() / 4).astype(np.float32)


def assert_picks_as_the_cpu(row, logits, draw, mask):
    logits = logits.copy()
    if draw.penalties:
        _penalize(logits, draw.penalties)
    token = _native.sample(logits, mask, *draw[:5], None)
    assert row.pick(draw, mask) == (
        token,
        pytest.approx(prob_among(logits, mask, token, None) if draw[-1] else 1, 1e-4),
    )
    return token


@pytest.mark.parametrize(
    ("module", "is_open", "candidates"),
    [(kernels, False, 20), (twins, False, 20), (twins, False, 999), (twins, True, 20)],
)
def test_a_seed_picks_the_same_token_and_draws_again_with_the_same_noise(
    vocabulary, module, is_open, candidates, monkeypatch
):
    monkeypatch.setattr(sampling, "_CANDIDATES", candidates)
    rng, logits = random.Random(0), coarse_logits(0, 12 if module is kernels else 150)
    questions = [Question(random_mask(rng), random_draw(rng, is_open)) for _ in logits]
    for row, values, (mask, draw, _) in zip(rows_of(logits, questions, module), logits, questions, strict=True):
        first = assert_picks_as_the_cpu(row, values, draw, mask)
        for rejected in (first, int(np.argsort(values)[-2])):
            rest = ~vocabulary.mask_of([rejected])[: -(-SIZE // 32)]
            assert_picks_as_the_cpu(row, values, draw, rest if mask is None else mask & rest)


def test_a_row_with_nothing_to_pick_hurts_no_other():
    logits, draw = coarse_logits(1, 3), Draw(1, 0, 0.9, 0, 5)
    logits[1, 7] = np.nan
    masks = [np.zeros(-(-SIZE // 32), np.uint32), None, None]
    rows = rows_of(logits, [Question(mask, draw) for mask in masks])
    assert [row.pick(draw, mask).token for row, mask in zip(rows[:2], masks, strict=False)] == [None, None]
    assert_picks_as_the_cpu(rows[2], logits[2], draw, None)


def test_scores_are_the_cpus_whether_or_not_they_were_expected():
    logits = np.random.default_rng(2).normal(0, 3, (4, SIZE)).astype(np.float32)
    expected = [Scoring(5, 3, ()), None, Scoring(None, 0, (9, 2)), Scoring(7, 20, (1,))]
    asked = [Scoring(5, 3, ()), Scoring(1, 2, (4,)), Scoring(int(logits[2].argmax()), 0, (9, 2)), Scoring(8, 20, (1,))]
    rows = rows_of(logits, [Question(scoring=each) for each in expected])
    for row, values, scoring in zip(rows, logits, asked, strict=True):
        ours, theirs = row.score(scoring), score(values, *scoring, None)
        assert (ours.token, ours.rank, *ours.top_tokens) == (theirs.token, theirs.rank, *theirs.top_tokens)
        numbers = [[each.logprob, *each.top_logprobs, *each.listed] for each in (ours, theirs)]
        np.testing.assert_allclose(*numbers, atol=1e-5)


def test_only_a_row_whose_nucleus_is_wide_has_all_of_its_tokens_ranked(monkeypatch):
    ranked, topk = [], torch.Tensor.topk
    monkeypatch.setattr(
        torch.Tensor, "topk", lambda keys, count: ranked.append((len(keys), count)) or topk(keys, count)
    )
    logits = np.random.default_rng(3).normal(0, 1, (4, 5000)).astype(np.float32) * np.float32([[9], [9], [0.1], [1]])
    draws = [Draw(1, 40, 1, 0, 1), Draw(1, 0, 0.9, 0, 2), Draw(1, 0, 0.9, 0, 3), Draw(1, 0, 1, 0, 4)]
    for row, values, draw in zip(rows_of(logits, [Question(None, each) for each in draws]), logits, draws, strict=True):
        assert_picks_as_the_cpu(row, values, draw, None)
    assert ranked == [(3, 1024), (1, 5000)]

"""Rows of logits that stay on the device. Only ids, and the logprobs that were asked for, come back."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ferrule.core.output import Score
from ferrule.core.types import Mask
from ferrule.runners.gpu import sampling
from ferrule.runners.gpu.device import Device
from ferrule.runners.picking import LOWEST_LOGPROB, Draw, Pick, Question, Scoring, holds

_GREEDY = Draw(0, 0, 1, 0, 0)


@dataclass
class Row:
    """A `runners.picking.DeviceRow`."""

    _device: Device
    _batch: Tensor
    _index: int
    _asked: Question
    _pick: Pick
    _score: Score | None

    def pick(self, draw: Draw, mask: Mask | None) -> Pick:
        is_known = draw == self._asked.draw and self._holds_under(draw, mask)
        return (self if is_known else self._ask(Question(mask, draw)))._pick

    def score(self, scoring: Scoring) -> Score:
        asked = self._asked.scoring
        is_known = asked and self._score and asked._replace(token=self._score.token) == scoring
        score = (self if is_known else self._ask(Question(scoring=scoring)))._score
        assert score
        return score

    def _holds_under(self, draw: Draw, mask: Mask | None) -> bool:
        """A winner also wins among fewer, unless who takes part depends on the others."""
        asked, token = self._asked.mask, self._pick.token
        if mask is asked or (mask is not None and asked is not None and np.array_equal(mask, asked)):
            return True
        is_open = not draw.temperature or (draw.top_k <= 0 and draw.top_p >= 1 and not draw.min_p)
        return is_open and not draw.reports_prob and token is not None and holds(mask, token)

    def _ask(self, question: Question) -> Row:
        with self._device.in_use():
            return answer(self._device, self._batch[self._index : self._index + 1].clone(), [question])[0]


def answer(device: Device, logits: Tensor, questions: Sequence[Question]) -> list[Row]:
    draws = [each.draw or _GREEDY for each in questions]
    tokens, probs = sampling.pick(device, logits, draws, [each.mask for each in questions])
    scorings = {row: each.scoring for row, each in enumerate(questions) if each.scoring}
    scores = dict(zip(scorings, _scores(device, logits, tokens, scorings), strict=True)) if scorings else {}
    shares = [1.0] * len(draws) if probs is None else probs.tolist()
    picks = [
        Pick(token if token >= 0 else None, min(1.0, share) if draw.reports_prob else 1.0)
        for token, share, draw in zip(tokens.tolist(), shares, draws, strict=True)
    ]
    return [Row(device, logits, row, each, picks[row], scores.get(row)) for row, each in enumerate(questions)]


def _scores(device: Device, logits: Tensor, picks: Tensor, scorings: dict[int, Scoring]) -> list[Score]:
    most_listed = max(len(each.listed) for each in scorings.values())
    table = [
        (row, -1 if each.token is None else each.token, *each.listed, *[0] * (most_listed - len(each.listed)))
        for row, each in scorings.items()
    ]
    rows, stated, listed = device.upload(np.array(table, np.int64)).tensor_split([1, 2], 1)
    logits = logits.index_select(0, rows[:, 0])
    tokens = stated.where(stated >= 0, picks[rows].clamp(min=0))
    ranks = (logits > logits.gather(1, tokens)).sum(-1, keepdim=True) + 1
    top = logits.topk(min(max(each.alternatives for each in scorings.values()), logits.shape[1])).indices
    ids = torch.cat([tokens, listed, top], 1)
    logprobs = np.fmax((logits.gather(1, ids) - logits.logsumexp(-1, keepdim=True)).cpu().numpy(), LOWEST_LOGPROB)
    numbers = torch.cat([ids, ranks], 1).cpu().numpy()
    scores, tops = [], slice(1 + most_listed, ids.shape[1])
    for scoring, own, values in zip(scorings.values(), numbers, logprobs, strict=True):
        order = np.lexsort((own[tops], -values[tops]))[: scoring.alternatives]
        scores.append(
            Score(
                token=int(own[0]),
                logprob=float(values[0]),
                rank=int(own[-1]),
                top_tokens=own[tops][order].astype(np.int32),
                top_logprobs=values[tops][order],
                listed=tuple(values[1 : 1 + len(scoring.listed)].tolist()),
            )
        )
    return scores

"""Picks and scores one sequence's tokens."""

from __future__ import annotations

import hashlib
import math
import struct
from collections import Counter
from collections.abc import Callable, Iterable
from functools import cached_property
from itertools import chain

import numpy as np

from ferrule import _native
from ferrule.core.output import Score
from ferrule.core.request import BadWords, Bias, Request
from ferrule.core.types import Floats, Mask
from ferrule.model.vocabulary import Vocabulary
from ferrule.runners.picking import LARGEST_LOGIT, LOWEST_LOGPROB, Draw, Logits, Penalties, Pick, Scoring, holds

_KEY_TOKENS = 48


class Sampler:
    """The noise comes from (seed, choice, position, token id), so no batch or retry can change a pick.

    `tokens` is always the answer so far, without the prompt.
    """

    def __init__(self, request: Request, choice: int, vocabulary: Vocabulary, kernel: str | None = None) -> None:
        self.kernel = kernel  # None is the best that this processor runs
        self._request, self._rules = request, request.sampling
        self._choice = choice
        self._vocabulary = vocabulary
        self._counted = 0
        self._counts: Counter[int] = Counter()

    @cached_property
    def _seen(self) -> set[int]:
        """Built at the first pick, so that a choice which waits holds nothing."""
        return set(self._prompt_tokens())

    @cached_property
    def _prompt_end(self) -> list[int]:
        return self._prompt_tokens()[-(self._rules.penalty_window or 0) :]

    def _prompt_tokens(self) -> list[int]:
        embeddings = self._request.embeddings
        stand_ins = embeddings.positions if embeddings else np.empty(0, np.intp)
        tokens: list[int] = np.delete(self._request.prompt, stand_ins).tolist()
        return tokens

    def restrict(self, mask: Mask | None, tokens: list[int]) -> Mask | None:
        """Narrows a mask to what may follow `tokens`."""
        if (allowed := self._rules.allowed_token_ids) is not None:
            mask = allowed if mask is None else mask & allowed
        if bad_words := self._rules.bad_words:
            return self.without(mask, _banned_after(bad_words, tokens)) & ~bad_words.always
        return mask

    def without(self, mask: Mask | None, banned: list[int]) -> Mask:
        rest = ~self._vocabulary.mask_of(banned)
        return rest if mask is None else mask & rest

    def objection(self, token: int, tokens: list[int]) -> str | None:
        """The field that forbids `token` after `tokens`, if any."""
        allowed, bad_words = self._rules.allowed_token_ids, self._rules.bad_words
        if allowed is not None and not holds(allowed, token):
            return "allowed_token_ids"
        is_bad = bad_words and (holds(bad_words.always, token) or token in _banned_after(bad_words, tokens))
        return "bad_words" if is_bad else None

    def picker(self, logits: Floats, draw: Draw) -> Callable[[Mask | None], Pick]:
        """Applies bias and penalties in place. Every pick from the result has the same noise."""
        if draw.penalties:
            _penalize(logits, draw.penalties)

        def pick(mask: Mask | None) -> Pick:
            token = _native.sample(logits, mask, *draw[:5], self.kernel)
            if token < 0:
                return Pick(None, 1.0)
            return Pick(token, prob_among(logits, mask, token, self.kernel) if draw.reports_prob else 1.0)

        return pick

    def draw(self, tokens: list[int], guessed: tuple[int, ...] = ()) -> Draw:
        """Of the token after `tokens` and then `guessed`."""
        rules, position = self._rules, len(tokens) + len(guessed)
        digest = hashlib.blake2b(struct.pack("<qqq", rules.seed, self._choice, position), digest_size=8).digest()
        key, penalties = int.from_bytes(digest, "little"), self._penalties(tokens, guessed)
        return Draw(rules.temperature, rules.top_k, rules.top_p, rules.min_p, key, penalties, rules.reports_probs)

    def _penalties(self, tokens: list[int], guessed: tuple[int, ...]) -> Penalties | None:
        rules, seen, counted = self._rules, None, None
        biases = [rules.logit_bias] if rules.logit_bias else []
        if rules.null_bias and (key := self._key_before([*tokens[-_KEY_TOKENS:], *guessed])) and key in rules.null_bias:
            empty = np.asarray(self._vocabulary.empty_value_ids, np.intp)
            biases.append(Bias(empty, np.full(len(empty), rules.null_bias[key], np.float32)))
        self._counts.update(tokens[self._counted :])
        self._counted = len(tokens)
        if (bias := rules.first_call_bias) and not any(each in self._counts or each in guessed for each in bias.tokens):
            biases.append(bias)
        if rules.repetition_penalty != 1:
            seen = np.fromiter(self._repeatable(tokens, guessed), np.intp)
        if rules.presence_penalty or rules.frequency_penalty:
            counts = self._answer_counts(tokens, guessed)
            values = rules.presence_penalty + rules.frequency_penalty * np.fromiter(counts.values(), np.float32)
            counted = Bias(np.fromiter(counts, np.intp), -values)
        if not biases and seen is None and not counted:
            return None
        return Penalties(biases, seen, min(max(rules.repetition_penalty, 1e-30), 1e30), counted)

    def _repeatable(self, tokens: list[int], guessed: tuple[int, ...]) -> Iterable[int]:
        if window := self._rules.penalty_window:
            return set([*self._prompt_end, *tokens[-window:], *guessed][-window:])
        self._seen.update(self._counts)
        return chain(self._seen, set(guessed) - self._seen)

    def _answer_counts(self, tokens: list[int], guessed: tuple[int, ...]) -> Counter[int]:
        if window := self._rules.penalty_window:
            return Counter([*tokens[-window:], *guessed][-window:])
        return self._counts + Counter(guessed) if guessed else self._counts

    def _key_before(self, tokens: list[int]) -> bytes | None:
        """The key whose value comes next, if the answer stands just there."""
        tail = b"".join(self._vocabulary.pieces[token] for token in tokens[-_KEY_TOKENS:]).rstrip()
        return tail.removesuffix(b'":').rpartition(b'"')[2] if tail.endswith(b'":') else None


def _penalize(logits: Floats, penalties: Penalties) -> None:
    for bias in penalties.biases:
        logits[bias.tokens] += bias.values
    if penalties.seen is not None:
        values = logits[penalties.seen].astype(np.float64)
        values = np.where(values > 0, values / penalties.repetition, values * penalties.repetition)
        logits[penalties.seen] = values.clip(-LARGEST_LOGIT, LARGEST_LOGIT)
    if penalties.counted:
        logits[penalties.counted.tokens] += penalties.counted.values


def _banned_after(bad_words: BadWords, tokens: list[int]) -> list[int]:
    if not tokens or tokens[-1] not in bad_words.after:
        return []
    written = np.array(tokens, np.int32).tobytes()
    return [last for lead, last in bad_words.after[tokens[-1]] if written.endswith(lead)]


def prob_among(logits: Floats, mask: Mask | None, token: int, kernel: str | None) -> float:
    """The token's share of the probability that the mask leaves, at temperature 1."""
    allowed = logits
    if mask is not None:
        allowed = logits[np.unpackbits(mask.view(np.uint8), count=len(logits), bitorder="little").view(bool)]
    return min(1.0, math.exp(logits[token] - _native.log_sum_exp(allowed, kernel)))


def score(logits: Logits, token: int, alternatives: int, listed: tuple[int, ...], kernel: str | None) -> Score:
    if not isinstance(logits, np.ndarray):
        return logits.score(Scoring(token, alternatives, listed))
    total = np.float32(_native.log_sum_exp(logits, kernel))
    top = np.empty(0, np.intp)
    if alternatives:
        top = np.flatnonzero(logits >= np.partition(logits, -alternatives)[-alternatives])
        top = top[np.argsort(-logits[top], kind="stable")][:alternatives]
    return Score(
        token=token,
        logprob=float(np.fmax(logits[token] - total, LOWEST_LOGPROB)),
        rank=int(np.count_nonzero(logits > logits[token])) + 1,
        top_tokens=top.astype(np.int32),
        top_logprobs=np.fmax(logits[top] - total, np.float32(LOWEST_LOGPROB)),
        listed=tuple(np.fmax(logits[list(listed)] - total, LOWEST_LOGPROB).tolist()) if listed else (),
    )

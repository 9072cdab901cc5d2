"""Limits on what all the prompts and choices of one request come to."""

from __future__ import annotations

from ferrule.core.errors import Refusal
from ferrule.core.request import Request

_MOST_LOGPROBS = 8_000_000  # each takes about 100 bytes on the wire
_MOST_PROMPT_TOKENS = 16_000_000  # each choice holds its prompt, at 8 bytes a token


class Totals:
    def __init__(self) -> None:
        self._logprobs = self._prompt_tokens = 0

    def add(self, request: Request) -> None:
        rules = request.sampling
        self._prompt_tokens += rules.n * len(request.prompt)
        if self._prompt_tokens > _MOST_PROMPT_TOKENS:
            reason = f"comes to more than {_MOST_PROMPT_TOKENS} tokens over all choices; lower n, or split the batch"
            raise Refusal("prompt", reason)
        for name, alternatives, positions in (
            ("logprobs", rules.logprobs, rules.max_tokens),
            ("prompt_logprobs", rules.prompt_logprobs, len(request.prompt) - rules.first_scored_position),
        ):
            if alternatives is not None:
                self._logprobs += rules.n * positions * (alternatives + 1 + len(rules.logprob_token_ids))
            if self._logprobs > _MOST_LOGPROBS:
                reason = f"could give more than {_MOST_LOGPROBS} values; lower it, n or max_tokens, or split the batch"
                raise Refusal(name, reason)

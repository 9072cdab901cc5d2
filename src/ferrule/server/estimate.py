"""What a request would cost this replica. The front asks each, and picks the cheapest."""

from __future__ import annotations

import asyncio
from collections.abc import Sequence
from typing import NamedTuple

from ferrule.admission.request_input import RequestInput
from ferrule.serving.service import Service

SCOPE_KEY = "ferrule.estimate"  # only the front can set it, since no header does
_BYTES_PER_TOKEN = 4
_USUAL_ANSWER = 64  # tokens; max_tokens is mostly far above what is written
_MOST_GUESSED = 8192


class Estimate(NamedTuple):
    uncached: int
    answer: int

    @classmethod
    def by_size(cls, size: int) -> Estimate:
        return cls(min(size // _BYTES_PER_TOKEN, _MOST_GUESSED), _USUAL_ANSWER)


async def estimate_cost(service: Service, inputs: Sequence[RequestInput], owner: str) -> Estimate:
    each = await asyncio.to_thread(lambda: [_estimate(service, request_input, owner) for request_input in inputs])
    return Estimate(sum(one.uncached for one in each), sum(one.answer for one in each))


def _estimate(service: Service, request_input: RequestInput, owner: str) -> Estimate:
    params, options = request_input.params, request_input.options
    tokens, adapter = service.gate.read_prompt(request_input).tokens, service.gate.adapters.find(options.lora_path)
    cached = service.engine.cached_tokens(tokens, service.gate.salts.of_prefixes(owner, options.cache_salt), adapter)
    answer = (
        params.n * min(params.max_tokens or _USUAL_ANSWER, _USUAL_ANSWER) if request_input.task == "generate" else 0
    )
    return Estimate(len(tokens) - cached, answer)

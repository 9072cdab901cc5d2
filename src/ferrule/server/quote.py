"""What a request would cost this replica. The front asks each, and picks the cheapest."""

from __future__ import annotations

import asyncio
from collections.abc import Sequence
from typing import NamedTuple

from ferrule.admission.draft import Draft
from ferrule.engine.pages import prompt_hashes, root_hash
from ferrule.serving.service import Service

SCOPE_KEY = "ferrule.quote"  # only the front can set it, since no header does
_BYTES_PER_TOKEN = 4
_USUAL_ANSWER = 64  # tokens; max_tokens is mostly far above what is written
_MOST_GUESSED = 8192


class Quote(NamedTuple):
    uncached: int
    answer: int

    @classmethod
    def by_size(cls, size: int) -> Quote:
        return cls(min(size // _BYTES_PER_TOKEN, _MOST_GUESSED), _USUAL_ANSWER)


async def quote_for(service: Service, drafts: Sequence[Draft]) -> Quote:
    each = await asyncio.to_thread(lambda: [_quote(service, draft) for draft in drafts])
    return Quote(sum(one.uncached for one in each), sum(one.answer for one in each))


def _quote(service: Service, draft: Draft) -> Quote:
    """It reads the cache beside the engine's thread, so it may be a step out of date."""
    params, options = draft.checked()
    tokens, adapter = service.gate.read_prompt(draft).tokens, service.gate.adapters.find(options.lora_path)
    pages = service.engine.scheduler.pages
    root = root_hash(options.cache_salt or "", adapter.digest if adapter else b"")
    cached = len(pages.cached_prefix(prompt_hashes(root, tokens, pages.size))) * pages.size
    answer = params.n * min(params.max_tokens or _USUAL_ANSWER, _USUAL_ANSWER) if draft.task == "generate" else 0
    return Quote(len(tokens) - cached, answer)

"""Sizes the context and the KV cache to the memory that there is."""

from __future__ import annotations

import logging

from ferrule.core.errors import StartupError
from ferrule.core.settings import Settings
from ferrule.runners.protocol import PAGE_SIZE

logger = logging.getLogger("ferrule")

_WORKING_BYTES = 300 << 20  # activations, tokenizer, grammars and Python itself
_KV_SHARE = 0.5  # of the memory left after weights and working space
_LEAST_CONTEXT = 256


def chosen_context(settings: Settings, longest: int) -> int:
    if (settings.max_model_len or 0) > longest:
        raise StartupError(f"--max-model-len is {settings.max_model_len}; this model allows {longest}.")
    return settings.max_model_len or longest


def fit_pages(
    settings: Settings, context: int, page_bytes: int, weight_bytes: int, available: int, sharers: int
) -> tuple[int, int]:
    """How many KV pages to reserve, and the context: shortened, if the user left it open and it does not fit."""
    spare = available - weight_bytes - _WORKING_BYTES
    context_pages = -(-context // PAGE_SIZE)
    least_pages = context_pages if settings.max_model_len else min(context_pages, _LEAST_CONTEXT // PAGE_SIZE)
    needed = settings.kv_cache_memory_bytes or least_pages * page_bytes
    if needed > spare:
        raise StartupError(
            f"Not enough memory: {_megabytes(available - spare + needed)} needed ({_megabytes(weight_bytes)} of "
            f"weights, {_megabytes(needed)} of KV cache), {_megabytes(available)} available; "
            "free some, choose a smaller model, or lower --max-model-len and --kv-cache-memory-bytes."
        )
    if settings.kv_cache_memory_bytes:
        pages = settings.kv_cache_memory_bytes // page_bytes
        if pages < (least_pages if settings.max_model_len else 1):
            raise StartupError(
                f"--kv-cache-memory-bytes holds {pages * PAGE_SIZE} tokens; "
                f"raise it to {least_pages * page_bytes} or lower --max-model-len."
            )
    else:
        stated = settings.gpu_memory_utilization
        room = min(spare, available * stated - weight_bytes) if stated else spare * _KV_SHARE
        share = max(least_pages, int(room) // sharers // page_bytes)
        pages = min(share, context_pages * (settings.max_num_seqs + 8))
    if pages < context_pages:
        context = pages * PAGE_SIZE
        logger.warning("The KV cache holds %d tokens, so that is the longest context.", context)
    return pages, context


def _megabytes(size: int) -> str:
    return f"{size / 1e6:,.0f} MB"

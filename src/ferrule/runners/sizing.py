"""Sizes the context and the KV cache to the memory that there is."""

from __future__ import annotations

import logging
from typing import NamedTuple

from ferrule.core.errors import StartupError
from ferrule.core.settings import Settings
from ferrule.runners.protocol import PAGE_SIZE, pages_behind

logger = logging.getLogger("ferrule")

WORKING_BYTES = 300 << 20  # activations, tokenizer, grammars and Python itself
_KV_SHARE = 0.5  # of the memory left after weights and working space
GPU_SHARERS = "FERRULE_GPU_SHARERS"  # a variable that tells a replica how many use its GPU
_GPU_UTILIZATION = 0.9
_GPU_UNMEASURED_BYTES = 512 << 20  # what CUDA takes itself: its context, compiled kernels and graphs
_LEAST_CONTEXT = 256
_WINDOW_STEP_PAGES = 24  # the most that a sequence holds ahead of its window
_STATE_SHARE = 0.5  # of the KV cache, the most that recurrent states take
_SNAPSHOT_SHARE = 0.75  # of --prefix-cache-bytes
_MOST_GUESSES = 8  # in one step


class CacheCosts(NamedTuple):
    page_bytes: int
    window: int = 0  # in tokens, if any layer slides
    window_page_bytes: int = 0
    slot_bytes: int = 0  # if any layer is recurrent

    @property
    def least_window_pages(self) -> int:
        """Those behind a token, its own, and one to grow into."""
        return pages_behind(self.window, PAGE_SIZE) + 2

    def of_one_sequence(self, pages: int) -> int:
        return pages * self.page_bytes + min(pages, self.least_window_pages) * self.window_page_bytes + self.slot_bytes


class SlotCounts(NamedTuple):
    snapshots: int = 0
    sequences: int = 0
    guesses: int = 0


class CachePlan(NamedTuple):
    context: int
    pages: int
    window_pages: int
    window_step_tokens: int
    slots: SlotCounts


class GpuMemory(NamedTuple):
    free: int  # with the weights loaded
    total: int
    working: int  # the measured peak of a step
    sharers: int


def chosen_context(settings: Settings, longest: int) -> int:
    if (settings.max_model_len or 0) > longest:
        raise StartupError(f"--max-model-len is {settings.max_model_len}; this model allows {longest}.")
    return settings.max_model_len or longest


def fit_gpu_cache(
    settings: Settings, context: int, costs: CacheCosts, weight_bytes: int, memory: GpuMemory
) -> CachePlan:
    """Replicas on one GPU get equal parts of its total, so it does not matter which of them starts first."""
    share, working = settings.gpu_memory_utilization or _GPU_UTILIZATION, memory.working + _GPU_UNMEASURED_BYTES
    allowed = memory.free + weight_bytes
    if not settings.kv_cache_memory_bytes:
        allowed = min(allowed, int(memory.total * share) // memory.sharers)
    needed = settings.kv_cache_memory_bytes or costs.of_one_sequence(_least_pages(settings, context))
    if needed > (spare := allowed - weight_bytes - working):
        raise StartupError(
            f"Not enough GPU memory: {_megabytes(weight_bytes)} of weights, {_megabytes(working)} for a step and "
            f"{_megabytes(needed)} of KV cache are needed, and {_megabytes(allowed)} available; free some, "
            "raise --gpu-memory-utilization, or lower --max-model-len and --max-num-batched-tokens."
        )
    step_pages = max(_WINDOW_STEP_PAGES, settings.max_num_batched_tokens // PAGE_SIZE)  # a GPU needs long steps
    return _share_out(settings, context, costs, settings.kv_cache_memory_bytes or spare, step_pages)


def fit_cache(
    settings: Settings, context: int, costs: CacheCosts, weight_bytes: int, available: int, sharers: int
) -> CachePlan:
    """What to reserve, and the context: shortened, if the user left it open and it does not fit."""
    least_bytes = costs.of_one_sequence(_least_pages(settings, context))
    return _share_out(settings, context, costs, _room(settings, least_bytes, weight_bytes, available, sharers))


def less_cache(settings: Settings) -> str:
    """Advice that names no flag which the command may lack."""
    return "lower --kv-cache-memory-bytes" if settings.kv_cache_memory_bytes else "lower --max-model-len"


def _least_pages(settings: Settings, context: int) -> int:
    return -(-(context if settings.max_model_len else min(context, _LEAST_CONTEXT)) // PAGE_SIZE)


def _share_out(
    settings: Settings, context: int, costs: CacheCosts, room: int, step_pages: int = _WINDOW_STEP_PAGES
) -> CachePlan:
    context_pages, least_pages = -(-context // PAGE_SIZE), _least_pages(settings, context)
    least_bytes = costs.of_one_sequence(least_pages)
    slots = _fit_slots(settings, costs.slot_bytes, min(int(room * _STATE_SHARE), room - least_bytes + costs.slot_bytes))
    room -= sum(slots) * costs.slot_bytes
    pages, window_pages = _fit_pages(costs, max(0, room), least_pages, context_pages)
    if pages < (least_pages if settings.max_model_len else 1):
        raise StartupError(
            f"--kv-cache-memory-bytes holds {pages * PAGE_SIZE} tokens; "
            f"raise it to {least_bytes} or lower --max-model-len."
        )
    if costs.window or not settings.kv_cache_memory_bytes:
        pages = min(pages, context_pages * (settings.max_num_seqs + 8))
    if pages < context_pages:
        context = pages * PAGE_SIZE
        logger.warning("The KV cache holds %d tokens, so that is the longest context.", context)
    if window_pages * PAGE_SIZE < context:
        step_pages = min(step_pages, window_pages - costs.least_window_pages + 1)
    return CachePlan(context, pages, min(window_pages, pages), step_pages * PAGE_SIZE, slots)


def _room(settings: Settings, least_bytes: int, weight_bytes: int, available: int, sharers: int) -> int:
    spare = available - weight_bytes - WORKING_BYTES
    needed = settings.kv_cache_memory_bytes or least_bytes
    if needed > spare:
        raise StartupError(
            f"Not enough memory: {_megabytes(available - spare + needed)} needed ({_megabytes(weight_bytes)} of "
            f"weights, {_megabytes(needed)} of KV cache), {_megabytes(available)} available; "
            f"free some, choose a smaller model, or {less_cache(settings)}."
        )
    stated = settings.gpu_memory_utilization
    room = min(spare, available * stated - weight_bytes) if stated else spare * _KV_SHARE
    return settings.kv_cache_memory_bytes or max(least_bytes, int(room) // sharers)


def _fit_slots(settings: Settings, slot_bytes: int, room: int) -> SlotCounts:
    if not slot_bytes:
        return SlotCounts()
    count = max(1, room // slot_bytes)
    guesses = min(_MOST_GUESSES, count // 8) * settings.speculation
    wanted = int(settings.prefix_cache_bytes * _SNAPSHOT_SHARE) // slot_bytes * settings.enable_prefix_caching
    sequences = min(settings.max_num_seqs, count - guesses - min(wanted, count // 2))
    if sequences < settings.max_num_seqs:
        logger.warning("The KV cache holds the recurrent states of %d sequences, so no more run at once.", sequences)
    return SlotCounts(min(wanted, count - guesses - sequences), sequences, guesses)


def _fit_pages(costs: CacheCosts, room: int, least_pages: int, context_pages: int) -> tuple[int, int]:
    """The KV pages and the window's. Short sequences need as many of each, and a long one few of the window's."""
    even = room // (costs.page_bytes + costs.window_page_bytes)
    if not costs.window or even < costs.least_window_pages:
        return even, even
    for_context = max(least_pages, min(context_pages, room // 2 // costs.page_bytes))
    most = (room - costs.least_window_pages * costs.window_page_bytes) // costs.page_bytes
    pages = max(even, min(for_context, most))
    return pages, (room - pages * costs.page_bytes) // costs.window_page_bytes


def _megabytes(size: int) -> str:
    return f"{size / 1e6:,.0f} MB"

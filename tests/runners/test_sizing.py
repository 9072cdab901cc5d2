"""How the KV cache's memory is shared between pages, windows and recurrent states."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ferrule.core.errors import StartupError
from ferrule.core.settings import Settings
from ferrule.runners.protocol import PAGE_SIZE, pages_behind
from ferrule.runners.sizing import CacheCosts, GpuMemory, fit_cache, fit_gpu_cache

PLENTY = 1 << 40


def plan_for(costs, context=32768, **settings):
    return fit_cache(Settings(**settings), context, costs, 0, PLENTY, 1)


@given(
    page_bytes=st.sampled_from([64, 5000, 70000]),
    window=st.sampled_from([0, 1, 17, 512]),
    slot_bytes=st.sampled_from([0, 900, 3_000_000]),
    memory=st.integers(1, 300).map(lambda size: size**4),
    stated=st.sampled_from([None, 600, 9000]),
)
def test_a_plan_stays_within_the_memory_and_holds_its_context(page_bytes, window, slot_bytes, memory, stated):
    costs = CacheCosts(page_bytes, window, 30000 * bool(window), slot_bytes)
    try:
        plan = plan_for(costs, stated or 32768, kv_cache_memory_bytes=memory, max_model_len=stated)
    except StartupError as error:
        enough = int(str(error).split("raise it to ")[1].split()[0])
        assert enough > memory
        plan = plan_for(costs, stated or 32768, kv_cache_memory_bytes=(memory := enough), max_model_len=stated)
    assert (
        plan.pages * page_bytes + plan.window_pages * costs.window_page_bytes + sum(plan.slots) * slot_bytes <= memory
    )
    assert plan.pages * PAGE_SIZE >= plan.context == (stated or plan.context)
    assert bool(plan.slots.sequences) == bool(slot_bytes)
    held = pages_behind(window, PAGE_SIZE) + plan.window_step_tokens // PAGE_SIZE + 1
    assert not window or (plan.window_step_tokens > 0 and plan.window_pages >= min(held, plan.context / PAGE_SIZE))


def test_a_long_context_needs_one_window_of_the_layers_that_slide():
    sliding = CacheCosts(page_bytes=80_000, window=512, window_page_bytes=370_000)
    settings = {"kv_cache_memory_bytes": 200_000_000, "max_model_len": 32768}
    assert plan_for(sliding, **settings).context == 32768
    with pytest.raises(StartupError, match="raise it to 921600000"):
        plan_for(CacheCosts(450_000), **settings)


def test_snapshots_are_bounded_by_the_prefix_cache():
    costs = CacheCosts(page_bytes=200_000, slot_bytes=20_000_000)
    assert plan_for(costs, prefix_cache_bytes=400_000_000).slots == (15, 64, 8)
    assert plan_for(costs, enable_prefix_caching=False, speculation=False).slots == (0, 64, 0)


def gpu_cache_gigabytes(free=60, working=3, sharers=1, **settings):
    """Beside 16 GB of weights, on a GPU of 80."""
    memory = GpuMemory(free << 30, 80 << 30, working << 30, sharers)
    return fit_gpu_cache(Settings(**settings), 1 << 17, CacheCosts(1 << 21), 16 << 30, memory).pages / 512


def test_a_gpu_keeps_room_for_the_measured_step_and_for_other_replicas():
    assert gpu_cache_gigabytes() == 72 - 16 - 3.5
    assert gpu_cache_gigabytes(working=9, gpu_memory_utilization=0.5) == 40 - 16 - 9.5
    assert gpu_cache_gigabytes(free=10) == 10 - 3.5
    assert gpu_cache_gigabytes(sharers=2) == gpu_cache_gigabytes(free=27, sharers=2) == 36 - 16 - 3.5
    assert gpu_cache_gigabytes(kv_cache_memory_bytes=55 << 30) == 55
    with pytest.raises(StartupError, match=r"Not enough GPU memory.*--gpu-memory-utilization"):
        gpu_cache_gigabytes(sharers=4)

"""Causal attention of ragged chunks over KV pages. A layer's cache is [page, keys or values, slot, head, dim]."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from ferrule.runners.gpu.kernels.blocks import blocks_of_runs
from ferrule.runners.gpu.plan import Tiles
from ferrule.runners.gpu.twins import LARGEST_KV
from ferrule.runners.protocol import PAGE_SIZE

_MOST_SPLITS = 16
_PROGRAMS_PER_PROCESSOR = 4
_PAGE = tl.constexpr(PAGE_SIZE)
_LARGEST = tl.constexpr(LARGEST_KV)
_LEAST_SPLIT_KEYS = tl.constexpr(128)
_NO_SCORE = tl.constexpr(-1e30)  # finite, so that a row which has seen no key yet makes no NaN


def store_kv(cache: Tensor, keys: Tensor, values: Tensor, slots: Tensor) -> None:
    """A row whose slot is negative is padding."""
    heads, dim = cache.shape[3:]
    runs = len(keys) * heads
    grid, together, columns = blocks_of_runs(runs, dim)
    _store_kv[grid](cache, keys, values, slots, keys.stride(0), values.stride(0), runs, heads, dim, together, columns)


@triton.jit
def _finite(values):
    values = values.to(tl.float32)
    return tl.where(values == values, tl.minimum(tl.maximum(values, -_LARGEST), _LARGEST), 0.0)


@triton.jit(do_not_specialize=["runs"])
def _store_kv(
    cache, keys, values, slots, keys_stride, values_stride, runs,
    HEADS: tl.constexpr, DIM: tl.constexpr, RUNS: tl.constexpr, COLUMNS: tl.constexpr,
):  # fmt: skip
    run = tl.program_id(0) * RUNS + tl.arange(0, RUNS)[:, None]
    column = tl.arange(0, COLUMNS)[None, :]
    row, head = (run // HEADS).to(tl.int64), run % HEADS
    slot = tl.load(slots + row, run < runs, -1).to(tl.int64)
    inside = (slot >= 0) & (column < DIM)
    place = head * DIM + column
    target = cache + (slot // _PAGE * 2 * _PAGE + slot % _PAGE) * (HEADS * DIM) + place
    tl.store(target, _finite(tl.load(keys + row * keys_stride + place, inside)), inside)
    tl.store(target + HEADS * _PAGE * DIM, _finite(tl.load(values + row * values_stride + place, inside)), inside)


def attend(out: Tensor, queries: Tensor, cache: Tensor, tiles: Tiles, scale: float, window: int, cap: float) -> None:
    """A window or a cap of 0 is none. Where few tiles would leave processors idle, their keys are split too."""
    rows, (kv_heads, dim) = len(out), cache.shape[3:]
    heads = out.shape[1] // dim
    group, columns = heads // kv_heads, max(16, triton.next_power_of_2(dim))
    # Wide heads take smaller blocks, which fit the 99 KB of shared memory that every supported device has.
    most = max(16, min(64, 16384 // (columns * max(out.element_size(), cache.element_size()))))
    block_queries = min(most, max(16, triton.next_power_of_2(tiles.most_rows * group)))
    blocks = triton.cdiv(tiles.most_rows * group, block_queries)
    busy = triton.cdiv(rows, tiles.most_rows) * blocks * kv_heads
    splits = max(1, min(_MOST_SPLITS, _PROGRAMS_PER_PROCESSOR * tiles.processors // busy))
    parts = totals = out
    if splits > 1:
        parts = torch.empty((rows * heads, splits, dim), dtype=torch.float32, device=out.device)
        totals = torch.empty((rows * heads, splits), dtype=torch.float32, device=out.device)
    _attend[len(tiles.spans), blocks * kv_heads, splits](
        parts, totals, queries, cache, tiles.spans, tiles.pages, out.stride(0), queries.stride(0), scale,
        window, cap, splits > 1, kv_heads, group, dim, block_queries, most, columns, num_stages=2,
    )  # fmt: skip
    if splits > 1:
        grid, together, _ = blocks_of_runs(rows * heads, _MOST_SPLITS * columns)
        _join[grid](
            out, parts, totals, out.stride(0), rows * heads, splits, heads, dim, together, _MOST_SPLITS, columns
        )


@triton.jit
def _attend(
    out, totals, queries, cache, spans, pages, out_stride, queries_stride, scale,
    WINDOW: tl.constexpr, CAP: tl.constexpr, IS_SPLIT: tl.constexpr, KV_HEADS: tl.constexpr, GROUP: tl.constexpr,
    DIM: tl.constexpr, QUERIES: tl.constexpr, KEYS: tl.constexpr, COLUMNS: tl.constexpr,
):  # fmt: skip
    """The heads that share keys are further queries of a tile, so each key is read once for all of them."""
    span = spans + 4 * tl.program_id(0)
    count = tl.load(span + 1)
    kv_head, first_query = tl.program_id(1) % KV_HEADS, tl.program_id(1) // KV_HEADS * QUERIES
    if first_query >= count * GROUP:
        return
    first_row, first_position, table = tl.load(span), tl.load(span + 2), pages + tl.load(span + 3)
    query, column = first_query + tl.arange(0, QUERIES), tl.arange(0, COLUMNS)[None, :]
    is_query = query < count * GROUP
    inside = is_query[:, None] & (column < DIM)
    row, position = (first_row + query // GROUP).to(tl.int64), first_position + query // GROUP
    head = kv_head * GROUP + query % GROUP
    own = tl.load(queries + (row * queries_stride + head * DIM)[:, None] + column, inside, 0.0)

    start = 0
    end = first_position + tl.minimum(count, (first_query + QUERIES - 1) // GROUP + 1)
    if WINDOW > 0:
        start = tl.maximum(0, first_position + first_query // GROUP - WINDOW + 1) // KEYS * KEYS
    if IS_SPLIT:
        share = tl.cdiv(end - start, tl.num_programs(2) * _LEAST_SPLIT_KEYS) * _LEAST_SPLIT_KEYS
        start += tl.program_id(2) * share
        end = tl.minimum(end, start + share)

    best = tl.full([QUERIES], _NO_SCORE, tl.float32)
    total = tl.full([QUERIES], 0, tl.float32)
    mixed = tl.full([QUERIES, COLUMNS], 0, tl.float32)
    for first_key in range(start, end, KEYS):
        key = first_key + tl.arange(0, KEYS)
        page = tl.load(table + key // _PAGE, key < end, 0).to(tl.int64)
        stored = cache + (((page * 2 * _PAGE + key % _PAGE) * KV_HEADS + kv_head) * DIM)[:, None] + column
        is_stored = (key < end)[:, None] & (column < DIM)
        keys = tl.load(stored, is_stored, 0.0).to(own.dtype)
        scores = tl.dot(own, tl.trans(keys), input_precision="ieee") * scale
        if CAP > 0:
            scores = CAP * (2 * tl.sigmoid(scores * (2 / CAP)) - 1)
        distance = position[:, None] - key[None, :]
        is_seen = (distance >= 0) & (key < end)[None, :]
        if WINDOW > 0:
            is_seen = is_seen & (distance < WINDOW)
        scores = tl.where(is_seen, scores, float("-inf"))
        new_best = tl.maximum(best, tl.max(scores, 1))
        weights, fade = tl.exp(scores - new_best[:, None]), tl.exp(best - new_best)
        values = tl.load(stored + KV_HEADS * _PAGE * DIM, is_stored, 0.0).to(own.dtype)
        mixed = tl.dot(weights.to(own.dtype), values, mixed * fade[:, None], input_precision="ieee")
        total = total * fade + tl.sum(weights, 1)
        best = new_best

    total = tl.maximum(total, 1.0)  # the best key weighs 1, so this changes only a row that saw none
    mixed = mixed / total[:, None]
    if IS_SPLIT:
        part = (row * (KV_HEADS * GROUP) + head) * tl.num_programs(2) + tl.program_id(2)
        tl.store(totals + part, best + tl.log(total), is_query)
        tl.store(out + part[:, None] * DIM + column, mixed, inside & (best > _NO_SCORE)[:, None])
    else:
        tl.store(out + (row * out_stride + head * DIM)[:, None] + column, mixed, inside)


@triton.jit(do_not_specialize=["runs", "splits"])
def _join(
    out, parts, totals, out_stride, runs, splits,
    HEADS: tl.constexpr, DIM: tl.constexpr, RUNS: tl.constexpr, SPLITS: tl.constexpr, COLUMNS: tl.constexpr,
):  # fmt: skip
    """Weighs each split by its share of the softmax. `totals` has their logarithms."""
    run = (tl.program_id(0) * RUNS + tl.arange(0, RUNS)[:, None]).to(tl.int64)
    split, column = tl.arange(0, SPLITS)[None, :], tl.arange(0, COLUMNS)
    part = run * splits + split
    logs = tl.load(totals + part, (run < runs) & (split < splits), _NO_SCORE)
    weights = tl.exp(logs - tl.max(logs, 1)[:, None])
    is_written = (logs > _NO_SCORE)[:, :, None] & (column < DIM)[None, None, :]
    values = tl.load(parts + part[:, :, None] * DIM + column[None, None, :], is_written, 0.0)
    mixed = tl.sum(values * weights[:, :, None], 1) / tl.sum(weights, 1)[:, None]
    target = out + run // HEADS * out_stride + run % HEADS * DIM + column[None, :]
    tl.store(target, mixed, (run < runs) & (column < DIM)[None, :])

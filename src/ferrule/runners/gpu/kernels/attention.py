"""Attention of ragged chunks over KV pages. A layer's cache is [page, keys or values, slot, head, dim]."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from ferrule.runners.gpu.kernels.blocks import blocks_of_runs
from ferrule.runners.gpu.tiles import LEAST_SPLIT_KEYS, MOST_SPLITS, SPAN_NUMBERS, Tiles
from ferrule.runners.gpu.twins import LARGEST_KV, Sight
from ferrule.runners.protocol import PAGE_SIZE

_SPAN = tl.constexpr(SPAN_NUMBERS)
_PAGE = tl.constexpr(PAGE_SIZE)
_LARGEST = tl.constexpr(LARGEST_KV)
_LEAST_SPLIT_KEYS = tl.constexpr(LEAST_SPLIT_KEYS)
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


def attend(out: Tensor, queries: Tensor, cache: Tensor, tiles: Tiles, scale: float, sight: Sight) -> None:
    """Writes only the rows that the tiles have."""
    (kv_heads, dim), (tile_rows, count, part_count) = cache.shape[3:], tiles.room
    heads = out.shape[1] // dim
    group, columns = heads // kv_heads, max(16, triton.next_power_of_2(dim))
    # Wide heads take smaller blocks, which fit the 99 KB of shared memory that every supported device has.
    most = max(16, min(64, 16384 // (columns * max(out.element_size(), cache.element_size()))))
    block_queries = min(most, max(16, triton.next_power_of_2(tile_rows * group)))
    totals = torch.empty((max(1, part_count), tile_rows, heads), dtype=torch.float32, device=out.device)
    parts = totals.new_empty((*totals.shape, dim))
    _attend[count, triton.cdiv(tile_rows * group, block_queries) * kv_heads](
        out, parts, totals, queries, cache, tiles.spans, tiles.pages, tiles.aheads, out.stride(0), queries.stride(0),
        scale, sight.window, sight.most_ahead, sight.slides, tile_rows, kv_heads, group, dim, block_queries, most,
        columns, num_stages=2,
    )  # fmt: skip
    if part_count:
        _join[part_count, heads](
            out, parts, totals, tiles.spans, out.stride(0), tile_rows, heads, dim, MOST_SPLITS, columns
        )


@triton.jit
def _attend(
    out, parts, totals, queries, cache, spans, pages, aheads, out_stride, queries_stride, scale,
    WINDOW: tl.constexpr, MOST_AHEAD: tl.constexpr, SLIDES: tl.constexpr, TILE_ROWS: tl.constexpr,
    KV_HEADS: tl.constexpr, GROUP: tl.constexpr, DIM: tl.constexpr, QUERIES: tl.constexpr, KEYS: tl.constexpr,
    COLUMNS: tl.constexpr,
):  # fmt: skip
    """The heads that share keys are further queries of a tile, so each key is read once for all of them."""
    span = spans + _SPAN * tl.program_id(0)
    count = tl.load(span + 1)
    kv_head, first_query = tl.program_id(1) % KV_HEADS, tl.program_id(1) // KV_HEADS * QUERIES
    if first_query >= count * GROUP:
        return
    first_row, first_position, splits = tl.load(span), tl.load(span + 2), tl.load(span + 6)
    table = pages + tl.load(span + (4 if SLIDES else 3))
    query, column = first_query + tl.arange(0, QUERIES), tl.arange(0, COLUMNS)[None, :]
    is_query = query < count * GROUP
    inside = is_query[:, None] & (column < DIM)
    row, position = (first_row + query // GROUP).to(tl.int64), first_position + query // GROUP
    horizon = position + tl.minimum(tl.load(aheads + row, is_query, 0), MOST_AHEAD)
    head = kv_head * GROUP + query % GROUP
    own = tl.load(queries + (row * queries_stride + head * DIM)[:, None] + column, inside, 0.0)

    oldest = 0  # the pages before it may be another sequence's by now
    if WINDOW > 0:
        oldest = tl.maximum(0, first_position + first_query // GROUP - WINDOW + 1)
    start, end = oldest // KEYS * KEYS, tl.max(tl.where(is_query, horizon, 0)) + 1
    share = tl.cdiv(end - start, splits * _LEAST_SPLIT_KEYS) * _LEAST_SPLIT_KEYS
    start += tl.load(span + 5) * share
    end = tl.minimum(end, start + share)

    best = tl.full([QUERIES], _NO_SCORE, tl.float32)
    total = tl.full([QUERIES], 0, tl.float32)
    mixed = tl.full([QUERIES, COLUMNS], 0, tl.float32)
    for first_key in range(start, end, KEYS):
        key = first_key + tl.arange(0, KEYS)
        is_key = (key >= oldest) & (key < end)
        page = tl.load(table + key // _PAGE, is_key, 0).to(tl.int64)
        stored = cache + (((page * 2 * _PAGE + key % _PAGE) * KV_HEADS + kv_head) * DIM)[:, None] + column
        is_stored = is_key[:, None] & (column < DIM)
        keys = tl.load(stored, is_stored, 0.0).to(own.dtype)
        scores = tl.dot(own, tl.trans(keys), input_precision="ieee") * scale
        is_seen = (key[None, :] <= horizon[:, None]) & is_key[None, :]
        if WINDOW > 0:
            is_seen = is_seen & (position[:, None] - key[None, :] < WINDOW)
        scores = tl.where(is_seen, scores, float("-inf"))
        new_best = tl.maximum(best, tl.max(scores, 1))
        weights, fade = tl.exp(scores - new_best[:, None]), tl.exp(best - new_best)
        values = tl.load(stored + KV_HEADS * _PAGE * DIM, is_stored, 0.0).to(own.dtype)
        mixed = tl.dot(weights.to(own.dtype), values, mixed * fade[:, None], input_precision="ieee")
        total = total * fade + tl.sum(weights, 1)
        best = new_best

    total = tl.maximum(total, 1.0)  # the best key weighs 1, so this changes only a row that saw none
    mixed = mixed / total[:, None]
    if splits > 1:
        part = (tl.program_id(0) * TILE_ROWS + query // GROUP) * (KV_HEADS * GROUP) + head
        tl.store(totals + part, best + tl.log(total), is_query)
        tl.store(parts + part[:, None] * DIM + column, mixed, inside)
    else:
        tl.store(out + (row * out_stride + head * DIM)[:, None] + column, mixed, inside)


@triton.jit(do_not_specialize=["tile_rows"])
def _join(
    out, parts, totals, spans, out_stride, tile_rows,
    HEADS: tl.constexpr, DIM: tl.constexpr, SPLITS: tl.constexpr, COLUMNS: tl.constexpr,
):  # fmt: skip
    """The first of a tile's parts weighs them all by their shares of the softmax. `totals` has their logarithms."""
    span, head = spans + _SPAN * tl.program_id(0), tl.program_id(1)
    splits = tl.load(span + 6)
    if (splits < 2) | (tl.load(span + 5) > 0):
        return
    first_row, split, column = tl.load(span).to(tl.int64), tl.arange(0, SPLITS), tl.arange(0, COLUMNS)
    for offset in range(tl.load(span + 1)):
        part = ((tl.program_id(0) + split) * tile_rows + offset) * HEADS + head
        logs = tl.load(totals + part, split < splits, _NO_SCORE)
        weights = tl.exp(logs - tl.max(logs))
        values = tl.load(parts + part[:, None] * DIM + column[None, :], (split < splits)[:, None] & (column < DIM), 0.0)
        mixed = tl.sum(values * weights[:, None], 0) / tl.sum(weights)
        tl.store(out + (first_row + offset) * out_stride + head * DIM + column, mixed, column < DIM)

"""What each kernel computes, in plain PyTorch. They check the kernels, and `--kernel torch` runs on them."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from ferrule.families.protocol import Activation
from ferrule.runners.gpu.tiles import Tiles
from ferrule.runners.protocol import PAGE_SIZE

# Only finite numbers enter a page: a hidden key weighs 0, and 0 times infinity would spoil the rows before it.
LARGEST_KV = 65504.0
_ACTIVATIONS: dict[Activation, Callable[[Tensor], Tensor]] = {
    "silu": functional.silu,
    "gelu_tanh": partial(functional.gelu, approximate="tanh"),
    "sigmoid": torch.sigmoid,
    "identity": torch.clone,
}


class Sight(NamedTuple):
    """Which keys a layer's rows see."""

    window: int = 0  # 0 is none
    most_ahead: int = 1 << 30  # of the later positions that a row's plan allows
    slides: bool = False  # whether its pages are those of the window's tables


def rms_norm(out: Tensor, source: Tensor, weight: Tensor, epsilon: float) -> None:
    runs = source.float().unflatten(1, (-1, len(weight)))
    out.copy_(functional.rms_norm(runs, weight.shape, weight, epsilon).flatten(1))


def rotate(heads: Tensor, angles: Tensor, head_dim: int) -> None:
    turning = heads.unflatten(1, (-1, head_dim))[:, :, : angles.shape[1]]
    (first, second), (cosine, sine) = turning.float().chunk(2, -1), angles.float()[:, None].chunk(2, -1)
    turning.copy_(torch.cat([first * cosine - second * sine, second * cosine + first * sine], -1))


def gate(out: Tensor, gates: Tensor, ups: Tensor, activation: Activation) -> None:
    out.copy_(_ACTIVATIONS[activation](gates.float()) * ups.float())


def store_kv(cache: Tensor, keys: Tensor, values: Tensor, slots: Tensor) -> None:
    real = slots >= 0
    both = torch.stack([keys, values], 1)[real].float().nan_to_num().clamp(-LARGEST_KV, LARGEST_KV)
    own = slots[real].long()
    cache[own // PAGE_SIZE, :, own % PAGE_SIZE] = both.unflatten(2, cache.shape[3:]).to(cache.dtype)


def attend(out: Tensor, queries: Tensor, cache: Tensor, tiles: Tiles, scale: float, sight: Sight) -> None:
    kv_heads, dim = cache.shape[3:]
    for first_row, count, first_position, table, window_table, split, *_ in tiles.spans.tolist():
        if split or not count:
            continue
        rows, own_positions = slice(first_row, first_row + count), first_position + torch.arange(count)
        horizons = own_positions + tiles.aheads[rows].cpu().clamp(max=sight.most_ahead)
        oldest = (own_positions + 1 - sight.window).clamp(min=0) if sight.window else torch.zeros_like(horizons)
        positions = torch.arange(int(oldest[0]), int(horizons.max()) + 1)
        is_hidden = ((positions < oldest[:, None]) | (positions > horizons[:, None])).to(out.device)
        positions = positions.to(out.device)
        pages = tiles.pages[(window_table if sight.slides else table) + positions // PAGE_SIZE].long()
        keys, values = cache[pages, :, positions % PAGE_SIZE].to(queries.dtype).float().unbind(1)
        own = queries[rows].float().unflatten(1, (kv_heads, -1, dim))
        scores = (torch.einsum("qhgd,khd->hgqk", own, keys) * scale).masked_fill_(is_hidden, -torch.inf)
        out[rows] = torch.einsum("hgqk,khd->qhgd", scores.softmax(-1), values).flatten(1)


def multiply_by_expert(out: Tensor, source: Tensor, weights: Tensor, order: Tensor, bounds: Tensor) -> None:
    for matrix, choices in zip(weights, order.split(bounds.diff().tolist()), strict=True):
        out[choices] = source[choices // (len(out) // len(source))] @ matrix.T


def mask_logits(out: Tensor, logits: Tensor, masks: Tensor, mask_rows: Tensor) -> None:
    tokens = torch.arange(out.shape[1], device=out.device)
    is_allowed = (masks[mask_rows.clamp(min=0)][:, tokens // 32] >> tokens % 32 & 1).bool() | (mask_rows < 0)[:, None]
    out.copy_(logits.masked_fill(~is_allowed, -torch.inf))


def arrival_times(out: Tensor, weights: Tensor, tokens: Tensor, keys: Tensor) -> None:
    bits = _shifted(_scramble(_scramble(keys)[:, None] + (tokens + 1) * _signed(0x9E3779B97F4A7C15)), 11)
    out.copy_(torch.where(weights > 0, -torch.log1p(-bits.double() / 2**53) / weights.clamp(min=1e-30), torch.inf))


def _scramble(x: Tensor) -> Tensor:
    x = (x ^ _shifted(x, 30)) * _signed(0xBF58476D1CE4E5B9)
    x = (x ^ _shifted(x, 27)) * _signed(0x94D049BB133111EB)
    return x ^ _shifted(x, 31)


def _shifted(x: Tensor, bits: int) -> Tensor:
    """As if it had no sign. PyTorch has no arithmetic on uint64."""
    return x >> bits & (1 << 64 - bits) - 1


def _signed(constant: int) -> int:
    return constant - (1 << 64)

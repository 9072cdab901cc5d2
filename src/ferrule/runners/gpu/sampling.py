"""Picks tokens on the device, for many rows at once, as `csrc/runtime/sampling.cpp` does for one."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from ferrule.core.request import Bias
from ferrule.core.types import Mask
from ferrule.runners.gpu.device import Device
from ferrule.runners.picking import LARGEST_LOGIT, Draw, Penalties

_LEAST_WEIGHT = 1e-30


def pick(
    device: Device, logits: Tensor, draws: Sequence[Draw], masks: Sequence[Mask | None]
) -> tuple[Tensor, Tensor | None]:
    """Each row's token, or -1, and the probabilities if any draw asks. Nothing here waits for the device."""
    if penalties := {row: draw.penalties for row, draw in enumerate(draws) if draw.penalties}:
        logits = _penalized(device, logits, penalties)
    if any(mask is not None for mask in masks):
        logits = _masked(device, logits, masks)
    top, tokens = logits.max(-1)
    if any(draw.temperature for draw in draws):
        tokens = _race(device, logits, top, draws)
    probs = logits.softmax(-1).gather(1, tokens[:, None])[:, 0] if any(draw.reports_prob for draw in draws) else None
    return tokens.where(top.isfinite(), -1), probs


def _penalized(device: Device, logits: Tensor, penalties: dict[int, Penalties]) -> Tensor:
    flat, size = logits.flatten().clone(), logits.shape[1]

    def upload(tables: list[tuple[int, Bias]]) -> tuple[Tensor, Tensor]:
        places = np.concatenate([row * size + table.tokens for row, table in tables])
        return device.upload(places), device.upload(np.concatenate([table.values for _, table in tables]))

    if biases := [(row, bias) for row, each in penalties.items() for bias in each.biases]:
        flat.index_add_(0, *upload(biases))
    if seen := [
        (row, Bias(each.seen, np.full(len(each.seen), each.repetition, np.float32)))
        for row, each in penalties.items()
        if each.seen is not None
    ]:
        places, factors = upload(seen)
        values = flat.index_select(0, places)
        values = torch.where(values > 0, values / factors, values * factors)
        flat.index_copy_(0, places, values.clamp_(-LARGEST_LOGIT, LARGEST_LOGIT))
    if counted := [(row, each.counted) for row, each in penalties.items() if each.counted]:
        flat.index_add_(0, *upload(counted))
    return flat.view_as(logits)


def _masked(device: Device, logits: Tensor, masks: Sequence[Mask | None]) -> Tensor:
    has_mask = np.array([mask is not None for mask in masks])
    mask_rows = np.where(has_mask, has_mask.cumsum() - 1, -1)
    words = np.stack([mask for mask in masks if mask is not None]).view(np.int32)
    out = torch.empty_like(logits)
    device.kernels.mask_logits(out, logits, device.upload(words), device.upload(mask_rows))
    return out


def _race(device: Device, logits: Tensor, top: Tensor, draws: Sequence[Draw]) -> Tensor:
    """The token that arrives first wins. Among rows that sample, a greedy one is a race of one."""
    size = logits.shape[1]
    counts = [min(draw.top_k if draw.top_k > 0 else size, size) if draw.temperature else 1 for draw in draws]
    rules = [
        (min(1 / (draw.temperature or 1), 1e30), count, draw.top_p, max(draw.min_p, _LEAST_WEIGHT))
        for draw, count in zip(draws, counts, strict=True)
    ]
    sharpness, top_k, top_p, least = device.upload(np.array(rules, np.float32)).T[:, :, None]
    has_nucleus = any(draw.top_p < 1 for draw in draws)
    is_cut = has_nucleus or min(counts) < size
    places = torch.arange(max(counts), device=logits.device)
    tokens = places.expand(len(logits), -1)
    if is_cut:  # stable, since ties are common in 16 bits, and go to the lower id
        logits, tokens = (each[:, : len(places)] for each in logits.sort(descending=True, stable=True))
    weights = ((logits - top[:, None]) * sharpness).exp_()
    if is_cut:
        weights.masked_fill_(places >= top_k, 0)
    if has_nucleus:
        sums = weights.cumsum(-1, dtype=torch.float64)
        is_beyond = (sums - weights >= sums[:, -1:] * top_p) & (top_p < 1) & (places > 0)
        weights.masked_fill_(is_beyond, 0)
    weights = weights.masked_fill_(weights < least, 0).contiguous()
    keys = device.upload(np.array([draw.key for draw in draws], np.uint64).view(np.int64))
    times = torch.empty_like(weights)
    device.kernels.arrival_times(times, weights, tokens, keys)
    return tokens.gather(1, times.argmin(-1, keepdim=True))[:, 0]

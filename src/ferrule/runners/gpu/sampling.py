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
_CANDIDATES = 1024  # top-k and top-p look at more tokens only for a row that needs them


def pick(
    device: Device, logits: Tensor, draws: Sequence[Draw], masks: Sequence[Mask | None]
) -> tuple[Tensor, Tensor | None]:
    """Each row's token, or -1, and the probabilities if any draw asks."""
    if penalties := {row: draw.penalties for row, draw in enumerate(draws) if draw.penalties}:
        logits = _penalized(device, logits, penalties)
    if any(mask is not None for mask in masks):
        logits = _masked(device, logits, masks)
    top, tokens = logits.max(-1)
    if any(draw.temperature for draw in draws):
        tokens = _sampled(device, logits, top, tokens, draws)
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


def _sampled(device: Device, logits: Tensor, top: Tensor, greedy: Tensor, draws: Sequence[Draw]) -> Tensor:
    size, tokens = logits.shape[1], greedy.clone()

    def race(rows: list[int], candidates: int | None) -> Tensor:
        places = device.upload(np.array(rows, np.int64))
        winners, is_settled = _race(device, logits[places], top[places], [draws[row] for row in rows], candidates)
        tokens[places] = winners
        return is_settled

    counts = {
        row: min(draw.top_k if draw.top_k > 0 else size, size) for row, draw in enumerate(draws) if draw.temperature
    }
    cut = [row for row, count in counts.items() if count < size or draws[row].top_p < 1]
    if uncut := sorted(counts.keys() - cut):
        race(uncut, None)
    if cut:
        most = max(counts[row] for row in cut)
        is_settled = race(cut, min(most, _CANDIDATES))
        if most > _CANDIDATES and (
            rest := [row for row, done in zip(cut, is_settled.tolist(), strict=True) if not done]
        ):
            race(rest, most)
    return tokens


def _race(
    device: Device, logits: Tensor, top: Tensor, draws: Sequence[Draw], candidates: int | None
) -> tuple[Tensor, Tensor]:
    """The token that arrives first among the best `candidates`, and whether those hold all that may take part."""
    size = logits.shape[1]
    rules = [
        (
            min(1 / draw.temperature, 1e30),
            draw.top_k if draw.top_k > 0 else size,
            draw.top_p,
            max(draw.min_p, _LEAST_WEIGHT),
        )
        for draw in draws
    ]
    sharpness, top_k, top_p, least = device.upload(np.array(rules, np.float32)).T[:, :, None]
    weights = ((logits - top[:, None]) * sharpness).exp_()
    tokens = torch.arange(size, device=logits.device).expand(len(logits), -1)
    is_settled = torch.ones(len(logits), dtype=torch.bool, device=logits.device)
    if candidates:
        whole, places = weights.sum(-1, keepdim=True, dtype=torch.float64), tokens[:1, :candidates]
        tokens = _ranking_keys(logits, tokens).topk(candidates).indices
        weights = weights.gather(1, tokens).masked_fill_(places >= top_k, 0)
        sums = weights.cumsum(-1, dtype=torch.float64)
        nucleus = top_p * torch.where(top_k >= size, whole, sums[:, -1:])
        weights.masked_fill_((sums - weights >= nucleus) & (top_p < 1) & (places > 0), 0)
        is_settled = ((top_k <= candidates) | ((top_k >= size) & ~(sums[:, -1:] < nucleus)))[:, 0]
    weights = weights.masked_fill_(weights < least, 0).contiguous()
    keys = device.upload(np.array([draw.key for draw in draws], np.uint64).view(np.int64))
    times = torch.empty_like(weights)
    device.kernels.arrival_times(times, weights, tokens, keys)
    return tokens.gather(1, times.argmin(-1, keepdim=True))[:, 0], is_settled


def _ranking_keys(logits: Tensor, tokens: Tensor) -> Tensor:
    """Whole numbers in the order of the logits. Ties are common in 16 bits, and go to the lower id."""
    bits = (logits + 0).view(torch.int32).long()  # the sum makes -0 into 0
    return (torch.where(bits < 0, bits ^ 0x7FFFFFFF, bits) << 32) - tokens

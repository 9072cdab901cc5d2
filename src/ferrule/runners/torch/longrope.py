"""LongRoPE for each sequence by its own length. Transformers chooses once for a batch, by its largest position."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ferrule.runners.torch.attention import current_step


def long_after(model: Any) -> int | None:
    """How many tokens a sequence can have and still use the short factors."""
    return next((length for _, length in _longropes(model)), None)


def choose_by_chunk(model: Any) -> None:
    for rotary, length in _longropes(model):
        rotary.forward = partial(_angles, rotary.forward, length)


def _longropes(model: Any) -> Iterator[tuple[Any, int]]:
    for module in model.modules():
        kinds = getattr(module, "rope_type", None)  # one, or one for each type of layer
        for layer_type, kind in kinds.items() if isinstance(kinds, dict) else [(None, kinds)]:
            if kind == "longrope":
                settings = module.config.rope_parameters
                yield module, (settings[layer_type] if layer_type else settings)["original_max_position_embeddings"]


def _angles(
    own: Callable[..., tuple[Tensor, ...]],
    length: int,
    states: Tensor,
    position_ids: Tensor,
    *rest: Any,
    **options: Any,
) -> tuple[Tensor, ...]:
    """Asks the model's own code twice, with positions that make it choose each way."""
    step = current_step.get()
    if step is None:
        return own(states, position_ids, *rest, **options)
    is_long = torch.tensor([chunk.is_long for chunk in step.chunks for _ in chunk.tokens], device=position_ids.device)
    short = own(states, position_ids.masked_fill(is_long, 0), *rest, **options)
    long = own(states, torch.cat([position_ids, position_ids.new_full((1, 1), length)], 1), *rest, **options)
    return tuple(torch.where(is_long[:, None], far[:, :-1], near) for far, near in zip(long, short, strict=True))

"""Attention over KV pages, which a model reaches through Transformers' attention interface.

A step is one flat row of tokens from many sequences. Outside a step, as in an encoder or a vision tower, attention
is Transformers' own.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

from ferrule.core.request import EncoderInput
from ferrule.runners.protocol import PAGE_SIZE, Chunk

NAME = "ferrule_pages"
KeysAndValues = tuple[Tensor, Tensor]

_LARGEST = 65504.0
_FREE_PADDING = 2048  # pairs of a query and a key; fewer than this cost less than another call does
_MOST_GATHERED_PAGES = 2048


@dataclass
class _Group:
    """Chunks of like size, padded to one. Padding repeats a chunk's last row and its first page."""

    rows: Tensor  # [chunk, query]
    pages: Tensor  # [chunk * page]
    distances: Tensor  # [chunk, 1, query, key]
    masks: dict[int | None, Tensor] = field(default_factory=dict)  # by sliding window


class Step:
    """`cache` holds each layer's keys and values as [page, slot, head, dim]. An empty one learns its shapes here."""

    def __init__(
        self,
        chunks: Sequence[Chunk],
        cache: list[KeysAndValues],
        memories: dict[EncoderInput, list[KeysAndValues]],
        device: torch.device,
    ) -> None:
        self.chunks = chunks
        self.starts = [0, *accumulate(len(chunk.tokens) for chunk in chunks)]
        self.new_sources: list[EncoderInput] = []  # in the order of their states, which the model is given end to end
        self.layers = 0
        self._cache, self._memories, self._device = cache, memories, device
        self._cross_layers = 0
        self._crosses_next = False
        self._bias: Tensor | None = None
        positions = [range(chunk.start, chunk.start + len(chunk.tokens)) for chunk in chunks]
        self.positions = self._tensor([position for each in positions for position in each])
        self._slots = self._tensor(
            [
                chunk.pages[position // PAGE_SIZE] * PAGE_SIZE + position % PAGE_SIZE
                for chunk, each in zip(chunks, positions, strict=True)
                for position in each
            ]
        )
        self._groups: list[_Group] = []
        places, padded = [0] * self.starts[-1], 0
        for members in _grouped(chunks):
            self._groups.append(group := self._group(members))
            for index in members:
                first, end = self.starts[index : index + 2]
                places[first:end] = range(padded, padded + end - first)
                padded += group.rows.shape[1]
        self._places = self._tensor(places)  # of each row, among the groups' padded ones

    def attend(self, module: Any, query: Tensor, key: Tensor, value: Tensor, options: dict[str, Any]) -> Tensor:
        """Takes [1, head, row, dim], and gives [1, row, head, dim]."""
        crosses, self._crosses_next = self._crosses_next, bool(self.chunks[0].source) and not self._crosses_next
        if crosses:
            return self._cross_attend(query, key, value, options.get("scaling"))
        keys, values = self._store(key, value)
        if getattr(module, "has_relative_attention_bias", False):  # T5's first layer holds that of all
            longest = max(group.distances.shape[-1] for group in self._groups)
            self._bias = module.compute_bias(1, longest, past_seen_tokens=longest - 1)[0, :, 0].flip(-1)
        queries = query[0].transpose(0, 1)
        results = [self._attend_group(group, queries, keys, values, options) for group in self._groups]
        return (results[0] if len(results) == 1 else torch.cat(results)).index_select(0, self._places)[None]

    def _store(self, key: Tensor, value: Tensor) -> KeysAndValues:
        if self.layers == len(self._cache):
            pages = int(self._slots.max()) // PAGE_SIZE + 1
            keys, values = (each.new_zeros(pages, PAGE_SIZE, each.shape[1], each.shape[3]) for each in (key, value))
            self._cache.append((keys, values))
        for stored, new in zip(self._cache[self.layers], (key, value), strict=True):
            # Only finite numbers enter a page, or what one owner left there would spoil the next one's answer.
            finite = new[0].transpose(0, 1).nan_to_num().clamp_(-_LARGEST, _LARGEST)
            stored.flatten(0, 1).index_copy_(0, self._slots, finite.to(stored.dtype))
        self.layers += 1
        return self._cache[self.layers - 1]

    def _attend_group(
        self, group: _Group, queries: Tensor, keys: Tensor, values: Tensor, options: dict[str, Any]
    ) -> Tensor:
        (count, length), (_, heads, dim), kv_heads = group.rows.shape, queries.shape, keys.shape[2]
        keys, values = (
            each.index_select(0, group.pages).view(count, -1, *each.shape[2:]).transpose(1, 2).to(queries.dtype)
            for each in (keys, values)
        )
        # The heads that share keys become further queries, so that no key is repeated.
        own = queries[group.rows].transpose(1, 2).reshape(count, kv_heads, -1, dim)
        window = options.get("sliding_window")
        if window not in group.masks:
            hidden = (group.distances < 0) | (group.distances >= (window or 1 << 30))
            mask = torch.zeros_like(hidden, dtype=queries.dtype).masked_fill_(hidden, -torch.inf)
            group.masks[window] = mask.repeat(1, 1, heads // kv_heads, 1)
        mask, scale = group.masks[window], options.get("scaling") or dim**-0.5
        if self._bias is not None:
            mask = mask + self._bias[:, group.distances[:, 0].clamp(min=0)].transpose(0, 1)
        mixed: Tensor
        if cap := options.get("softcap"):
            scores = torch.tanh(own @ keys.transpose(2, 3) * (scale / cap)) * cap + mask
            mixed = scores.float().softmax(-1).to(values.dtype) @ values
        else:
            mixed = scaled_dot_product_attention(own, keys, values, mask, scale=scale)
        return mixed.reshape(count, heads, length, -1).transpose(1, 2).flatten(0, 1)

    def _cross_attend(self, query: Tensor, key: Tensor, value: Tensor, scale: float | None) -> Tensor:
        first = 0
        for source in self.new_sources:
            keys, values = (each[:, :, first : first + source.length].clone() for each in (key, value))
            self._memories.setdefault(source, []).append((keys, values))
            first += source.length
        results = []
        for chunk, first, end in zip(self.chunks, self.starts, self.starts[1:], strict=False):
            assert chunk.source
            keys, values = self._memories[chunk.source][self._cross_layers]
            results.append(scaled_dot_product_attention(query[:, :, first:end], keys, values, scale=scale))
        self._cross_layers += 1
        return torch.cat(results, 2).transpose(1, 2).contiguous()

    def _group(self, members: list[int]) -> _Group:
        chunks = [self.chunks[index] for index in members]
        length, width = max(len(chunk.tokens) for chunk in chunks), max(map(_page_count, chunks))
        rows = self._tensor(
            [[min(self.starts[index] + row, self.starts[index + 1] - 1) for row in range(length)] for index in members]
        )
        pages = [page for chunk in chunks for page in [*chunk.pages[:width], *[chunk.pages[0]] * width][:width]]
        distances = self.positions[rows][:, None, :, None] - torch.arange(width * PAGE_SIZE, device=self._device)
        return _Group(rows, self._tensor(pages), distances)

    def _tensor(self, values: list[Any]) -> Tensor:
        return torch.tensor(values, device=self._device)


def _page_count(chunk: Chunk) -> int:
    return -(-(chunk.start + len(chunk.tokens)) // PAGE_SIZE)


def _grouped(chunks: Sequence[Chunk]) -> list[list[int]]:
    """Padding may add half to a group's work."""
    groups: list[list[int]] = []
    width = work = 0
    for length, pages, index in sorted((len(chunk.tokens), _page_count(chunk), i) for i, chunk in enumerate(chunks)):
        width, work = max(width, pages), work + length * pages
        gathered = (len(groups[-1]) + 1) * width if groups else 0
        if not groups or gathered > _MOST_GATHERED_PAGES or gathered * length > 1.5 * work + _FREE_PADDING / PAGE_SIZE:
            groups.append([])
            width, work = pages, length * pages
        groups[-1].append(index)
    return groups


current_step: ContextVar[Step | None] = ContextVar("current_step", default=None)


def _attention(module: Any, query: Tensor, key: Tensor, value: Tensor, attention_mask: Any, **options: Any) -> Any:
    step = current_step.get()
    if step is None:
        return sdpa_attention_forward(module, query, key, value, attention_mask, **options)
    if options.get("s_aux") is not None:
        raise NotImplementedError("it has attention sinks")
    if attention_mask is not None:
        options["sliding_window"] = int(attention_mask)
    return step.attend(module, query, key, value, options), None


def _mask(*arguments: Any, **options: Any) -> Tensor | None:
    """Within a step, a sliding mask is only its window's size. Some families state their window nowhere else."""
    if current_step.get() is None:
        mask: Tensor | None = sdpa_mask(*arguments, **options)
        return mask
    window = options.get("local_size")
    return torch.full((1, 1, 1, 1), window) if window else None


AttentionInterface.register(NAME, _attention)
AttentionMaskInterface.register(NAME, _mask)

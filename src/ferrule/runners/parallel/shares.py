"""A rank's share of a decoder: some heads of each attention, and some columns of each feed-forward.

Such a share is itself a narrower decoder. The results of its blocks, summed over the ranks, are those of the whole.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ferrule.core.errors import StartupError
from ferrule.families.blocks.attention import Attention
from ferrule.families.blocks.decoder import Decoder, Layer
from ferrule.families.blocks.experts import Experts
from ferrule.families.blocks.feed_forward import FeedForward
from ferrule.families.registry import read_architecture
from ferrule.model.checkpoint import Checkpoint

OUTPUTS, INPUTS = 0, 1


class Cut(NamedTuple):
    """What a rank keeps of a module's matrix. A cut of its inputs makes its result a partial sum."""

    axis: int
    kept: NDArray[np.intp]  # ascending
    whole: int


@dataclass(frozen=True)
class Share:
    rank: int
    size: int
    whole: Decoder

    def part(self, count: int) -> range:
        """Of so many heads, columns or tokens. If there are fewer than ranks, neighbours hold the same one."""
        first = count * self.rank // self.size
        return range(first, max(first + 1, count * (self.rank + 1) // self.size))

    @property
    def decoder(self) -> Decoder:
        layers = (
            Layer(self._narrow_attention(_attention(layer)), self._narrow_feed_forward(layer.feed_forward))
            for layer in self.whole.layers
        )
        return replace(self.whole, layers=tuple(layers))

    def layer_cuts(self) -> dict[str, Cut]:
        """By module. The others of a layer are whole on every rank."""
        return {
            f"{self.whole.modules.layers}.{index}.{module}": cut
            for index, layer in enumerate(self.whole.layers)
            for cuts in (self._attention_cuts(_attention(layer)), self._feed_forward_cuts(layer.feed_forward))
            for module, cut in cuts.items()
        }

    def vocabulary_cuts(self) -> dict[str, Cut]:
        modules = self.whole.modules
        return dict.fromkeys((modules.embeddings, modules.head), self._cut(OUTPUTS, [self.whole.vocabulary_size]))

    def _narrow_attention(self, block: Attention) -> Attention:
        return replace(block, heads=block.heads // self.size, kv_heads=len(self.part(block.kv_heads)))

    def _narrow_feed_forward(self, block: FeedForward | Experts) -> FeedForward | Experts:
        if isinstance(block, Experts) and block.shared:
            block = replace(block, shared=replace(block.shared, width=block.shared.width // self.size))
        return replace(block, width=block.width // self.size)

    def _attention_cuts(self, block: Attention) -> dict[str, Cut]:
        counts = (block.heads, block.kv_heads, block.kv_heads)
        return self._block_cuts(block.qkv_modules, counts, block.output_module, block.head_dim)

    def _feed_forward_cuts(self, block: FeedForward | Experts) -> dict[str, Cut]:
        widths = (block.width, block.width)
        if isinstance(block, FeedForward):
            return self._block_cuts(block.gate_up_modules, widths, block.down_module)
        of_one = self._block_cuts(("gate_proj", "up_proj"), widths, "down_proj")
        cuts = {f"mlp.experts.{index}.{name}": cut for index in range(block.count) for name, cut in of_one.items()}
        return cuts | (self._feed_forward_cuts(block.shared) if block.shared else {})

    def _block_cuts(self, firsts: Sequence[str], counts: Sequence[int], last: str, unit: int = 1) -> dict[str, Cut]:
        """A block begins with a module for each of `counts`, or with one that holds them all."""
        held = [[count] for count in counts] if len(firsts) > 1 else [list(counts)]
        cuts = {module: self._cut(OUTPUTS, own, unit) for module, own in zip(firsts, held, strict=True)}
        return cuts | {last: self._cut(INPUTS, counts[:1], unit)}

    def _cut(self, axis: int, counts: Sequence[int], unit: int = 1) -> Cut:
        kept, before = [], 0
        for count in counts:
            own = self.part(count)
            kept.append(np.arange((before + own.start) * unit, (before + own.stop) * unit))
            before += count
        return Cut(axis, np.concatenate(kept), before * unit)


def splittable_decoder(checkpoint: Checkpoint, size: int) -> Decoder:
    """Refuses a model that cannot be split, or not into so many."""
    refusal = f"--tensor-parallel-size is {size}, but"
    if checkpoint.is_gguf:
        raise StartupError(f"{refusal} a GGUF file cannot be split; use the model's safetensors.")
    try:
        decoder = read_architecture(checkpoint.config)
    except StartupError as error:
        raise StartupError(f"{refusal} only the CPU runner's families can be split. {error}") from None
    if not isinstance(decoder, Decoder) or not all(isinstance(layer.mixer, Attention) for layer in decoder.layers):
        raise StartupError(f"{refusal} only a decoder whose layers all attend can be split; leave it out.")
    if obstacle := next(_obstacles(decoder, size), None):
        heads = _attention(decoder.layers[0]).heads
        sizes = ", ".join(str(each) for each in range(1, heads + 1) if not any(_obstacles(decoder, each)))
        raise StartupError(f"{refusal} that does not divide this model's {obstacle}; sizes that work: {sizes}.")
    return decoder


def _obstacles(decoder: Decoder, size: int) -> Iterator[str]:
    for layer in decoder.layers:
        block, feed_forward = _attention(layer), layer.feed_forward
        if block.heads % size or (block.kv_heads % size and size % block.kv_heads):
            yield f"{block.heads} attention heads and {block.kv_heads} KV heads"
        for each in (feed_forward, feed_forward.shared if isinstance(feed_forward, Experts) else None):
            if each and each.width % size:
                yield f"feed-forward width of {each.width}"


def _attention(layer: Layer) -> Attention:
    assert isinstance(layer.mixer, Attention)
    return layer.mixer

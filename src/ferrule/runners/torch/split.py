"""One rank's share as a Transformers model: a narrower config, its part of each tensor, and sums between blocks."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import torch
import transformers
from torch import Tensor

from ferrule.families.blocks.attention import Attention
from ferrule.model.checkpoint import Checkpoint
from ferrule.model.tensors import source
from ferrule.model.tensors.names import with_standard_names
from ferrule.model.tensors.safetensors_files import read_safetensors
from ferrule.runners.parallel.group import Group
from ferrule.runners.parallel.shares import Cut, Share
from ferrule.runners.parallel.tensors import cut_tensors

_WIDTHS = ("intermediate_size", "moe_intermediate_size", "shared_intermediate_size")
_BLOCKS = ("self_attn", "mlp", "block_sparse_moe", "shared_mlp")


def load_share(config: Any, checkpoint: Checkpoint, share: Share, dtype: str, **options: Any) -> Any:
    """Takes the narrow config, and returns what `from_pretrained` does."""
    return getattr(transformers, config.architectures[0]).from_pretrained(
        None,
        config=config,
        state_dict=_read_share(checkpoint, share, dtype),
        dtype=dtype,
        **options,
    )


def narrow_config(config: Any, share: Share) -> Any:
    blocks = [layer.mixer for layer in share.decoder.layers if isinstance(layer.mixer, Attention)]
    shapes = {(block.heads, block.kv_heads, block.head_dim) for block in blocks}
    if len(shapes) > 1:
        raise NotImplementedError("the PyTorch runner cannot split layers whose heads differ")
    narrow = copy.deepcopy(config)
    text = narrow.get_text_config(decoder=True)
    text.num_attention_heads, text.num_key_value_heads, text.head_dim = shapes.pop()
    text.vocab_size, text.pad_token_id = len(share.part(text.vocab_size)), None
    for name in _WIDTHS:
        if width := getattr(text, name, None):
            setattr(text, name, width // share.size)
    return narrow


def _read_share(checkpoint: Checkpoint, share: Share, dtype: str) -> dict[str, Tensor]:
    """By the names in the files, which Transformers converts as it would those of the whole model."""
    cuts = share.layer_cuts() | share.vocabulary_cuts()
    return {
        name: _read(tensor, cuts, share.rank).to(dtype=getattr(torch, dtype.replace("auto", tensor.dtype)))
        for name, tensor in read_safetensors(checkpoint.weight_files()).tensors.items()
        if tensor.dtype in source.FLOAT_DTYPES and tensor.shape
    }


def _read(stored: source.Tensor, cuts: Mapping[str, Cut], rank: int) -> Tensor:
    """A stored tensor may stack the matrices of many experts, and each of those is cut."""
    named = with_standard_names(source.TensorSource([], {stored.name: stored}))
    parts = list(cut_tensors(named, cuts, rank).tensors.values())
    rows = [part.rows(0, part.shape[0]) for part in parts]
    values = torch.from_numpy(np.concatenate(rows) if len(rows) > 1 else rows[0]).view(getattr(torch, parts[0].dtype))
    is_stack = len(stored.shape) > len(parts[0].shape)
    return values.view(stored.shape[0], -1, values.shape[-1]) if is_stack else values.view(parts[0].shape)


def join_ranks(model: Any, group: Group) -> None:
    """From here on the model computes what the whole would, if every rank is given the same inputs."""
    vocabulary_size = model.config.get_text_config(decoder=True).vocab_size = group.share.whole.vocabulary_size
    for layer in model.get_decoder().layers:
        for name, block in layer.named_children():
            if name in _BLOCKS:
                block.register_forward_hook(partial(_sum_results, group))
    table = model.get_input_embeddings()
    table.forward = partial(_embed, table.forward, group, group.share.part(vocabulary_size))
    model.get_output_embeddings().register_forward_hook(lambda _, __, own: group.join_columns(own, vocabulary_size))


def _sum_results(group: Group, block: Any, inputs: Any, output: Any) -> Any:
    if isinstance(output, tuple):
        return group.sum(output[0].contiguous()), *output[1:]
    return group.sum(output.contiguous())


def _embed(look_up: Any, group: Group, own: range, ids: Tensor) -> Tensor:
    elsewhere = (ids < own.start) | (ids >= own.stop)
    return group.sum(look_up((ids - own.start).masked_fill(elsewhere, 0)).masked_fill(elsewhere[..., None], 0))

"""Transformers' own model of a checkpoint in float32, to compare with. It needs the torch extra."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers.initialization import no_init_weights

from ferrule.core.settings import Settings
from ferrule.core.types import Json
from ferrule.model.checkpoint import Checkpoint
from ferrule.model.tensors import open_tensors
from ferrule.model.tensors.names import with_standard_names
from ferrule.model.tensors.source import Tensor, TensorSource
from ferrule.model.transformers_files import POOLING_CLASSES, in_one_line, pretrained

_KINDS = {"generate": "AutoModelForCausalLM", **POOLING_CLASSES}


def reference_model(checkpoint: Checkpoint, settings: Settings, task: str) -> Any:
    """That of a GGUF file has its dequantized weights."""
    tensors, kind = open_tensors(checkpoint).tensors, _KINDS[task]
    with in_one_line(checkpoint, settings):
        if not checkpoint.is_gguf:
            kind = (
                "AutoModelForImageTextToText" if task == "generate" and "vision_config" in checkpoint.config else kind
            )
            return pretrained(kind, checkpoint, settings, dtype="float32").eval()
        with no_init_weights():
            model = getattr(transformers, kind).from_config(transformers.AutoConfig.for_model(**checkpoint.config))
        model.tie_weights()
        tensors = {name.replace(".tiled_out_proj.", ".out_proj."): each for name, each in tensors.items()}
        for name, weight in model.state_dict().items():
            _fill(weight, name.removeprefix("bert."), tensors)
            if name.endswith("linear_attn.out_proj.weight"):
                _untile_columns(weight, checkpoint.config)
        return model.eval()


def _fill(weight: torch.Tensor, name: str, tensors: Mapping[str, Tensor]) -> None:
    """One weight may stack the tensors of many experts. A tied head and an unused pooler have none."""
    whole = Tensor(name, Path(), 0, "float32", tuple(weight.shape), weight.nbytes)
    for part_name, part in with_standard_names(TensorSource([], {name: whole})).tensors.items():
        if stored := tensors.get(part_name):
            values = torch.from_numpy(stored.float_rows(0, stored.shape[0])).flatten()
            weight.view(-1)[part.offset // 4 :][: part.size // 4] = values


def _untile_columns(weight: torch.Tensor, config: Json) -> None:
    """Those that model/gguf/architectures/qwen3_5.py has to leave in the file's order."""
    heads = weight.view(len(weight), -1, config["linear_num_key_heads"], config["linear_value_head_dim"])
    weight.copy_(heads.transpose(1, 2).flatten(1).clone())

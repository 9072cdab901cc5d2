"""Trains a LoRA adapter with PyTorch and PEFT."""

from __future__ import annotations

import math
import random
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import takewhile
from pathlib import Path
from typing import Any

import peft
import torch

from ferrule.core.settings import Settings
from ferrule.library.tuning.descent import descend, placement
from ferrule.library.tuning.limits import Limits
from ferrule.model.checkpoint import Checkpoint
from ferrule.model.tensors.names import text_model_name
from ferrule.model.transformers_files import in_one_line, pretrained

_RANK, _LEARNING_RATE, _BATCH = 16, 6e-4, 4
_PASSES, _LEAST_STEPS, _MOST_PASSES = 4, 40, 10
_WARM_UP = 0.05  # of the run
_ROW_TOKENS = 1024  # a batch of more is split, to bound memory
_ATTENTION_LAYERS = {"attention", "full_attention", "sliding_attention"}


@dataclass(frozen=True)
class Sample:
    prompt: Sequence[int]
    answer: Sequence[int]

    @property
    def length(self) -> int:
        return len(self.prompt) + len(self.answer)


def train_adapter(
    samples: Sequence[Sample], settings: Settings, layers: Collection[str], folder: Path, limits: Limits
) -> float:
    """Gives the passes that it made. The adapter is saved, however early it has to stop."""
    with torch.random.fork_rng():
        torch.manual_seed(0)
        model = _adapted_model(settings, layers, is_long=max(sample.length for sample in samples) > _ROW_TOKENS)
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    optimizer = torch.optim.AdamW(weights, _LEARNING_RATE, weight_decay=0, fused=True)
    per_pass = math.ceil(len(samples) / _BATCH)
    planned = min(max(_PASSES * per_pass, _LEAST_STEPS), _MOST_PASSES * per_pass)
    steps = descend(optimizer, _batches(samples), partial(_accumulate_gradients, model), planned, _WARM_UP, limits)
    model.peft_config["default"].base_model_name_or_path = settings.model
    model.peft_config["default"].revision = settings.revision
    model.save_pretrained(folder, save_embedding_layers=False)
    return steps / per_pass


def _adapted_model(settings: Settings, layers: Collection[str], is_long: bool) -> Any:
    checkpoint = Checkpoint(settings.model, revision=settings.revision)
    checkpoint.weight_files()
    device, dtype = placement(settings)  # of the frozen weights; the adapter's own are float32
    # Plain attention is the faster on short rows, and long rows need to save memory.
    options = {"dtype": dtype, "attn_implementation": "sdpa" if is_long else "eager"}
    with in_one_line(checkpoint, settings):
        kind = "AutoModelForImageTextToText" if checkpoint.config.get("vision_config") else "AutoModelForCausalLM"
        base = pretrained(kind, checkpoint, settings, **options).to(device)
        if is_long:
            base.gradient_checkpointing_enable({"use_reentrant": False})
    targets = [name for name, _ in base.named_modules() if text_model_name(name) in layers]  # and none in a tower
    config = peft.LoraConfig(r=_RANK, lora_alpha=2 * _RANK, target_modules=targets, task_type="CAUSAL_LM")
    return peft.get_peft_model(base, config).train()


def _batches(samples: Sequence[Sample]) -> Iterator[list[Sample]]:
    shuffler = random.Random(0)
    while True:
        order = shuffler.sample(samples, len(samples))
        yield from (order[start : start + _BATCH] for start in range(0, len(order), _BATCH))


def _accumulate_gradients(model: Any, batch: list[Sample]) -> float:
    """Gives the mean loss of the answers' tokens."""
    fits = sum(sample.length for sample in batch) <= _ROW_TOKENS and can_share_a_row(model, batch)
    count, total = sum(len(sample.answer) for sample in batch), 0.0
    for row in [batch] if fits else [[sample] for sample in batch]:
        (loss := answer_loss(model, row) / count).backward()
        total += loss.item()
    return total


def can_share_a_row(model: Any, samples: Sequence[Sample]) -> bool:
    """A mask keeps them apart. Recurrent layers ignore it, and it takes the place of a sliding window's."""
    config = model.config.get_text_config(decoder=True)
    kinds = set(getattr(config, "layer_types", None) or ())
    window = getattr(config, "sliding_window", None) or math.inf
    return kinds <= _ATTENTION_LAYERS and all(sample.length <= window for sample in samples)


def answer_loss(model: Any, samples: Sequence[Sample]) -> torch.Tensor:
    """Summed over the answers. The samples stand in one row with no padding, after the start that they share."""
    columns = zip(*(sample.prompt[:-1] for sample in samples), strict=False)
    shared = len(list(takewhile(lambda column: len(set(column)) == 1, columns)))
    tokens, positions, owners = list(samples[0].prompt[:shared]), list(range(shared)), [-1] * shared
    scored: list[int] = []
    for index, sample in enumerate(samples):
        own = [*sample.prompt[shared:], *sample.answer[:-1]]
        tokens += own
        positions += range(shared, shared + len(own))
        owners += [index] * len(own)
        scored += range(len(tokens) - len(sample.answer), len(tokens))
    owner = torch.tensor(owners, device=model.device)
    sees = ((owner[:, None] == owner[None]) | (owner[None] == -1)).tril()
    logits = model(
        input_ids=torch.tensor([tokens], device=model.device),
        position_ids=torch.tensor([positions], device=model.device),
        attention_mask=torch.where(sees, 0, -torch.inf).to(model.dtype)[None, None] if len(samples) > 1 else None,
        logits_to_keep=torch.tensor(scored, device=model.device),
        use_cache=False,
    ).logits[0]
    targets = torch.tensor([token for sample in samples for token in sample.answer], device=model.device)
    return torch.nn.functional.cross_entropy(logits.float(), targets, reduction="sum")

"""Trains an encoder whole, as a token classifier of Transformers."""

from __future__ import annotations

import math
import random
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy, pad
from torch.nn.utils.rnn import pad_sequence

from ferrule.core.settings import Settings
from ferrule.extraction.components.tuned_encoder import TunedEncoder
from ferrule.extraction.examples import Example
from ferrule.extraction.schema import Schema
from ferrule.extraction.training.samples import Sample, Sampler
from ferrule.library.tuning.descent import descend, placement
from ferrule.library.tuning.limits import Limits
from ferrule.library.tuning.recipes import Recipe
from ferrule.model.checkpoint import Checkpoint
from ferrule.model.labels import read_labels
from ferrule.model.language import load_language
from ferrule.model.transformers_files import in_one_line, pretrained

_ABSENT = -6.0  # a logit


@dataclass(frozen=True)
class EncoderRun:
    passes: float
    seconds: float
    agreement: dict[tuple[str, str], list[float]]  # by text and field: its label's probability at each meeting


def train_encoder(
    component: TunedEncoder,
    examples: Sequence[Example],
    schema: Schema,
    recipe: Recipe,
    settings: Settings,
    limits: Limits,
) -> EncoderRun:
    """Writes the component's checkpoint, however early it has to stop."""
    settings, folder = replace(settings, model=recipe.encoder, revision=None), Path(component.checkpoint)
    device, dtype = placement(settings)
    with torch.random.fork_rng():
        torch.manual_seed(recipe.seed)
        model = _classifier(component, schema, recipe, settings, folder).to(device)
        # As saved, since Transformers may have rebuilt it.
        vocabulary = load_language(Checkpoint(str(folder)), settings, writes=False).vocabulary
        sampler = Sampler(examples, component, schema, vocabulary)
        loss, per_pass = _Loss(model, component, schema, dtype), len(_batched(sampler.one_pass(0, 0), recipe))
        planned, started = recipe.steps(per_pass), time.monotonic()
        steps = descend(
            _optimizer(model, recipe), _batches(sampler, recipe), loss.backward, planned, recipe.warm_up, limits
        )
    with in_one_line(Checkpoint(str(folder)), settings):
        model.half().save_pretrained(folder)
    return EncoderRun(steps / per_pass, time.monotonic() - started, loss.agreement)


def _classifier(component: TunedEncoder, schema: Schema, recipe: Recipe, settings: Settings, folder: Path) -> Any:
    checkpoint, names = Checkpoint(settings.model), component.output_names
    is_new = list(read_labels(checkpoint.config)) != names
    labels = {"id2label": dict(enumerate(names)), "label2id": {name: index for index, name in enumerate(names)}}
    with in_one_line(checkpoint, settings):
        options = {"dtype": torch.float32, "attn_implementation": "eager", "ignore_mismatched_sizes": True, **labels}
        model = pretrained("AutoModelForTokenClassification", checkpoint, settings, **options)
        model.config.save_pretrained(folder)
        pretrained("AutoTokenizer", checkpoint, settings).save_pretrained(folder)
    for name in component.labels if is_new else ():
        if schema.fields[name].is_list:  # most are absent, and each token adds to their score
            model.classifier.bias.data[component.columns(name)] = _ABSENT
    # Most of a small model's weights are these, and few of them would ever be met.
    model.get_input_embeddings().requires_grad_(False)
    for name, module in model.named_modules():
        if isinstance(module, torch.nn.Dropout):
            module.p = 0 if name.endswith("self.dropout") else recipe.dropout  # in attention, it is slow
    return model.train()


def _optimizer(model: Any, recipe: Recipe) -> torch.optim.Optimizer:
    head = list(model.classifier.parameters())
    body = [each for name, each in model.named_parameters() if each.requires_grad and not name.startswith("classifier")]
    groups = [{"params": body, "lr": recipe.learning_rate}, {"params": head, "lr": recipe.head_learning_rate}]
    return torch.optim.AdamW(groups, weight_decay=0, fused=True)


def _batches(sampler: Sampler, recipe: Recipe) -> Iterator[list[Sample]]:
    shuffler = random.Random(recipe.seed)
    while True:
        # Of like length, so that little is padding; but not of one length, or the same texts would always meet.
        samples = sampler.one_pass(recipe.swapped_share, recipe.garbled_share)
        batches = _batched(sorted(samples, key=lambda each: len(each.ids) * shuffler.uniform(1, 1.3)), recipe)
        yield from shuffler.sample(batches, len(batches))


def _batched(samples: list[Sample], recipe: Recipe) -> list[list[Sample]]:
    mean = sum(len(each.ids) for each in samples) / len(samples)
    size = min(recipe.batch_size, math.ceil(recipe.batch_tokens / mean))
    return [samples[start : start + size] for start in range(0, len(samples), size)]


class _Loss:
    def __init__(self, model: Any, component: TunedEncoder, schema: Schema, dtype: torch.dtype) -> None:
        self._model, self._component, self._schema, self._dtype = model, component, schema, dtype
        self.agreement = defaultdict[tuple[str, str], list[float]](list)

    def outputs(self, batch: list[Sample]) -> torch.Tensor:
        model = self._model
        rows = [torch.tensor(sample.ids, device=model.device) for sample in batch]
        ids = pad_sequence(rows, batch_first=True, padding_value=model.config.pad_token_id or 0)
        mask = pad_sequence([torch.ones_like(row) for row in rows], batch_first=True)
        with torch.autocast(model.device.type, self._dtype, enabled=self._dtype != torch.float32):
            outputs: torch.Tensor = model(input_ids=ids, attention_mask=mask).logits
        return outputs.float().cpu()

    def backward(self, batch: list[Sample]) -> float:
        pairs = zip(batch, self.outputs(batch), strict=True)
        loss = torch.stack([self._of_tags(*pair) + self._of_labels(*pair) for pair in pairs]).mean()
        loss.backward()
        return loss.item()

    def _of_tags(self, sample: Sample, outputs: torch.Tensor) -> torch.Tensor:
        tags, wanted = self._component.tags, sample.targets
        if not (tags.slots and len(sample.word_rows)):
            return outputs.sum() * 0
        logits, openings = outputs[sample.word_rows, : len(tags.names)].tensor_split([tags.tag_count], 1)
        losses = cross_entropy(logits, torch.from_numpy(wanted.tags), reduction="none")
        self._note_agreement(sample, logits.detach().softmax(1).numpy())
        begins = np.flatnonzero(wanted.tags % 2)
        opens = torch.from_numpy(wanted.opens[begins]).float()
        of_items = binary_cross_entropy_with_logits(openings[begins], opens, reduction="sum")
        return (losses * torch.from_numpy(wanted.shares).float()).sum() + of_items

    def _note_agreement(self, sample: Sample, probs: np.ndarray) -> None:
        """For each field, at the word where it is least."""
        wanted = sample.targets.tags
        for name in dict.fromkeys(str(slot[0]) for slot in self._component.tags.slots):
            own = self._component.tags.tags_of(name)
            inside = probs[:, own].sum(1)
            least = np.where(np.isin(wanted, own), inside, 1 - inside).min()
            self.agreement[sample.example.text, name].append(float(least))

    def _of_labels(self, sample: Sample, outputs: torch.Tensor) -> torch.Tensor:
        """Pooled as the component does it."""
        total = torch.zeros(())
        for name, stated in sample.labels.items():
            field, logits = self._schema.fields[name], outputs[sample.text_rows, self._component.columns(name)]
            if field.is_list:
                loss = binary_cross_entropy_with_logits(
                    logits.logsumexp(0), torch.tensor(stated).float(), reduction="sum"
                )
            else:
                scores = pad(logits.mean(0), (0, int(field.may_be_missing)))  # none of them scores 0
                loss = cross_entropy(scores, torch.tensor([*stated, True].index(True)))
            self.agreement[sample.example.text, name].append(math.exp(-loss.item()))
            total = total + loss
        return total

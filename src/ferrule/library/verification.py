"""Compares what Ferrule computes for a short text with what Transformers computes in float32."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch

from ferrule.core.errors import StartupError
from ferrule.core.params import SamplingParams
from ferrule.core.settings import Settings
from ferrule.core.types import Floats
from ferrule.library.blocking import LLM
from ferrule.model.opening import open_checkpoint
from ferrule.model.reference import reference_model

_TEXT = (
    "The ferry to the island leaves at 7:45 on weekdays, and takes about fifty minutes. A return ticket costs $12.50, "
    'and bicycles go free. "Come early in summer," the harbour master said, "because the boat holds only 80 people." '
    'Der letzte Zug fährt um Mitternacht. As a record: {"from": "harbour", "to": "island", "minutes": 50}'
)
_MOST_TOKENS = 96
_ALTERNATIVES = 20


@dataclass(frozen=True)
class Comparison:
    measure: str
    value: float
    limit: float
    agrees: bool


def verify(model: str, task: str, options: dict[str, Any]) -> Comparison:
    """The two models are loaded one after the other, so that only the larger must fit."""
    settings = Settings(model=model, **options)
    checkpoint = open_checkpoint(model, settings.revision)
    if checkpoint.config.get("is_encoder_decoder"):
        raise StartupError("--verify takes decoders and encoders; this model is both, and runs on Transformers itself.")
    with LLM(model, **options) as llm:
        tokens, ours = _our_logprobs(llm) if task == "generate" else _our_pooled(llm, task)
    del llm
    with torch.no_grad():
        theirs = reference_model(checkpoint, settings, task)(torch.tensor([tokens]))[0][0].numpy()
    measure, compare, limit = _MEASURES[task]
    value = float(compare(ours, theirs))
    return Comparison(measure, value, limit, value < limit)


def _tokens(llm: LLM) -> list[int]:
    model = llm._service.model
    return model.vocabulary.encode(_TEXT, add_special_tokens=True)[: min(_MOST_TOKENS, model.runner.context_length - 1)]


def _our_logprobs(llm: LLM) -> tuple[list[int], Any]:
    tokens = _tokens(llm)
    [output] = llm.generate({"prompt_token_ids": tokens}, SamplingParams(max_tokens=1, prompt_logprobs=_ALTERNATIVES))
    tables = (table for table in output.prompt_logprobs or () if table)
    return tokens, [{token: each.logprob for token, each in table.items()} for table in tables]


def _our_pooled(llm: LLM, task: str) -> tuple[list[int], Any]:
    tokens = _tokens(llm)
    pooling_task: Literal["token_embed"] | None = "token_embed" if task == "embed" else None
    [output] = llm.encode({"prompt_token_ids": tokens}, pooling_task=pooling_task, use_activation=False)
    return tokens, output.outputs.data


def _mean_divergence(ours: list[dict[int, float]], logits: Floats) -> float:
    """Among our likeliest tokens alone, which tells even where the model is sure of nothing."""
    total = 0.0
    for table, row in zip(ours, logits, strict=False):
        p, q = (torch.tensor(each).double().log_softmax(0) for each in (row[list(table)], list(table.values())))
        total += float((p.exp() * (p - q)).sum())
    return total / len(ours)


def _relative_error(ours: Floats, theirs: Floats) -> float:
    return float(np.linalg.norm(ours - theirs) / max(float(np.linalg.norm(theirs)), 1))


# Rounding to 8 bits stays well within each limit, and a misread model goes far past it.
_MEASURES: dict[str, tuple[str, Any, float]] = {
    "generate": ("the mean KL divergence", _mean_divergence, 0.05),
    "embed": ("the relative error of the token states", _relative_error, 0.1),
    "classify": ("the relative error of the logits", _relative_error, 0.1),
    "token_classify": ("the relative error of the logits", _relative_error, 0.1),
}

"""From a text's hidden states to its embedding, as the model's sentence-transformers files say."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor
from torch.nn.functional import linear, normalize

from ferrule.core.request import Pooling
from ferrule.core.types import Json
from ferrule.model.checkpoint import Checkpoint, parse_json

Layer = Callable[[Tensor], Tensor]


def _weighted_mean(states: Tensor) -> Tensor:
    weights = torch.arange(1, len(states) + 1).to(states)
    return weights @ states / weights.sum()


# Each mode's name, its older flag, and what it does, in the order that several are joined in.
_MODES: list[tuple[str, str, Layer]] = [
    ("cls", "cls_token", lambda states: states[0]),
    ("max", "max_tokens", lambda states: states.amax(0)),
    ("mean", "mean_tokens", lambda states: states.mean(0)),
    ("mean_sqrt_len_tokens", "mean_sqrt_len_tokens", lambda states: states.sum(0) / len(states) ** 0.5),
    ("weightedmean", "weightedmean_tokens", _weighted_mean),
    ("lasttoken", "lasttoken", lambda states: states[-1]),
]
_BY_NAME = {name: pool for name, _, pool in _MODES}


class SentenceModules:
    """Without such files, a decoder gives its last token and an encoder its first, normalised, as in vLLM."""

    def __init__(self, checkpoint: Checkpoint, model: Any) -> None:
        self._checkpoint, self._device = checkpoint, model.device
        listing = checkpoint.find("modules.json")
        is_causal = any(getattr(part, "is_causal", False) for part in model.modules())
        self._modes = [_BY_NAME["lasttoken" if is_causal else "cls"]]
        self._dense: list[Layer] = []
        self._normalizes = listing is None
        options = checkpoint.optional_json("config_sentence_transformers.json")
        self._prefix: str = (options.get("prompts") or {}).get(options.get("default_prompt_name"), "")
        for module in parse_json(listing, list) if listing else ():
            self._add(module["type"].rpartition(".")[2], module["path"])
        options = checkpoint.optional_json("sentence_bert_config.json")
        stated = checkpoint.optional_json("tokenizer_config.json").get("model_max_length") if listing else None
        self.longest: int | None = options.get("max_seq_length") or stated
        self._lowers = bool(options.get("do_lower_case"))
        states = torch.zeros(1, model.config.hidden_size, device=model.device)
        self.width = len(self.pool(states, Pooling(task="embed")))

    def prepare(self, text: str) -> str:
        return (self._prefix + text).lower() if self._lowers else self._prefix + text

    def pool(self, states: Tensor, pooling: Pooling) -> Tensor:
        if pooling.task == "token_embed":
            return normalize(states, dim=-1) if pooling.activates else states
        vector = torch.cat([pool(states) for pool in self._modes])
        for layer in self._dense:
            vector = layer(vector)
        vector = vector[: pooling.dimensions]
        return (
            normalize(vector, dim=-1)
            if (self._normalizes if pooling.activates is None else pooling.activates)
            else vector
        )

    def _add(self, kind: str, folder: str) -> None:
        if kind == "Normalize":
            self._normalizes = True
        elif kind == "Pooling":
            self._add_pooling(parse_json(self._checkpoint.require(f"{folder}/config.json"), dict))
        elif kind == "Dense" and not self._normalizes:
            config = parse_json(self._checkpoint.require(f"{folder}/config.json"), dict)
            tensors = load_file(self._checkpoint.require(f"{folder}/model.safetensors"), str(self._device))
            weights = [tensors[name].float() for name in ("linear.weight", "linear.bias") if name in tensors]
            activation = getattr(torch.nn, config["activation_function"].rpartition(".")[2])()
            self._dense.append(lambda vector: activation(linear(vector, *weights)))
        elif kind != "Transformer":
            raise NotImplementedError(f"modules.json has a module of type {kind}")

    def _add_pooling(self, config: Json) -> None:
        named = config.get("pooling_mode") or [name for name, flag, _ in _MODES if config.get(f"pooling_mode_{flag}")]
        self._modes = [_BY_NAME[name] for name in ([named] if isinstance(named, str) else named)]
        if self._prefix and not config.get("include_prompt", True):
            raise NotImplementedError("its pooling sets include_prompt to false")

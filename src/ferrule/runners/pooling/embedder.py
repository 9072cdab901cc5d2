"""From a text's hidden states to its embedding, as the model's sentence-transformers files say.

Nothing here calls BLAS, whose threads would compete with the runner's and whose sums have no fixed order.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from ferrule.core.errors import StartupError, brief, first_line
from ferrule.core.request import Pooling
from ferrule.core.types import Floats, Json
from ferrule.families.protocol import Unimplemented
from ferrule.model.abilities import Pooler
from ferrule.model.checkpoint import Checkpoint, parse_json
from ferrule.model.tensors.safetensors_files import read_safetensors
from ferrule.runners.pooling.activations import ACTIVATIONS
from ferrule.runners.pooling.options import named_prompts, saved_options
from ferrule.runners.pooling.similarity import SIMILARITIES, normalized

Layer = Callable[[Floats], Floats]


def _weighted_mean(states: Floats) -> Floats:
    weights = np.arange(1, len(states) + 1, dtype=np.float32)
    mean: Floats = (states * weights[:, None]).sum(0) / weights.sum()
    return mean


# Each mode's name, its older flag, and what it does, in the order that several are joined in.
_MODES: list[tuple[str, str, Layer]] = [
    ("cls", "cls_token", lambda states: states[0]),
    ("max", "max_tokens", lambda states: states.max(0)),
    ("mean", "mean_tokens", lambda states: states.sum(0) / len(states)),
    ("mean_sqrt_len_tokens", "mean_sqrt_len_tokens", lambda states: states.sum(0) / len(states) ** 0.5),
    ("weightedmean", "weightedmean_tokens", _weighted_mean),
    ("lasttoken", "lasttoken", lambda states: states[-1]),
]
_BY_NAME = {name: pool for name, _, pool in _MODES}


def _own_activation(name: str) -> Layer:
    if name not in ACTIVATIONS:
        raise Unimplemented(f"A dense module has the activation {name}, which the CPU runner does not implement")
    return ACTIVATIONS[name]


class Embedder:
    """Without such files, a decoder gives its last token and an encoder its first, normalised, as in vLLM."""

    def __init__(
        self,
        checkpoint: Checkpoint,
        hidden_size: int,
        is_causal: bool = False,
        activation_named: Callable[[str], Layer] = _own_activation,
    ) -> None:
        self._checkpoint, self._activation_named = checkpoint, activation_named
        stated = checkpoint.config.get("pooling_mode") if checkpoint.is_gguf else None
        self._modes = [_BY_NAME[stated or ("lasttoken" if is_causal else "cls")]]
        self._dense: list[Layer] = []
        try:
            self._read_files()
            width = len(self.pool(np.zeros((1, hidden_size), np.float32), Pooling(task="embed")))
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise self._unservable(f"its sentence-transformers files do not fit ({first_line(error)})") from error
        cuts = checkpoint.config.get("matryoshka_dimensions")
        nests = bool(cuts or checkpoint.config.get("is_matryoshka") or self._kept_width)
        self.pooler = Pooler(
            tasks=("embed", "token_embed"),
            width=width,
            dimensions=lambda count: count == width or (nests and count in (cuts or range(width))),
            prompts=self._prompts,
            pools_prompt=self._pools_prompt,
            lowers=self._lowers,
            similarity=self._similarity,
        )

    def pool(self, states: Floats, pooling: Pooling) -> Floats:
        if pooling.task == "token_embed":
            return normalized(states) if pooling.activates else states.copy()
        vector = np.concatenate([pool(states[pooling.skipped :]) for pool in self._modes])
        for layer in self._dense:
            vector = layer(vector)
        if pooling.activates is None and pooling.dimensions is None:  # sentence-transformers cuts last
            return (normalized(vector) if self._normalizes else vector)[: self._kept_width]
        vector = vector[: self._kept_width][: pooling.dimensions]
        normalizes = self._normalizes if pooling.activates is None else pooling.activates
        return normalized(vector) if normalizes else vector

    def _read_files(self) -> None:
        checkpoint = self._checkpoint
        listing = checkpoint.find_for_certain("modules.json")
        self._normalizes, self._pools_prompt = listing is None, True
        options = saved_options(checkpoint)
        self._prompts, self._kept_width = named_prompts(options), options.get("truncate_dim") or None
        self._similarity = options.get("similarity_fn_name") or "cosine"
        if self._similarity not in SIMILARITIES:
            raise self._unservable(f"its similarity_fn_name is {brief(self._similarity)}")
        for module in parse_json(listing, list) if listing else ():
            self._add(module["type"].rpartition(".")[2], module["path"])
        options = saved_options(checkpoint, "sentence_bert_config.json")
        stated = checkpoint.optional_json("tokenizer_config.json").get("model_max_length") if listing else None
        longest = options.get("max_seq_length") or stated
        self.longest = int(longest) if longest else None
        if self.longest is not None and self.longest < 1:
            raise ValueError(f"max_seq_length is {longest}")
        self._lowers = bool(options.get("do_lower_case"))

    def _add(self, kind: str, folder: str) -> None:
        if kind == "Normalize":
            self._normalizes = True
        elif kind == "Pooling":
            self._add_pooling(parse_json(self._checkpoint.require(f"{folder}/config.json"), dict))
        elif kind == "Dense" and not self._normalizes:
            self._add_dense(parse_json(self._checkpoint.require(f"{folder}/config.json"), dict), folder)
        elif kind != "Transformer":
            raise self._unservable(f"modules.json has a module of type {kind}")

    def _add_pooling(self, config: Json) -> None:
        named = config.get("pooling_mode") or [name for name, flag, _ in _MODES if config.get(f"pooling_mode_{flag}")]
        names = [named] if isinstance(named, str) else named
        if not names or any(name not in _BY_NAME for name in names):
            raise self._unservable(f"its pooling mode is {brief(named)}")
        self._modes = [_BY_NAME[name] for name in names]
        self._pools_prompt = config.get("include_prompt", True)

    def _add_dense(self, config: Json, folder: str) -> None:
        activation = self._activation_named(config["activation_function"].rpartition(".")[2])
        stored = read_safetensors([self._checkpoint.require(f"{folder}/model.safetensors")]).tensors
        tensors = {name: each.float_rows(0, each.shape[0]).reshape(each.shape) for name, each in stored.items()}
        weight, bias = tensors["linear.weight"], tensors.get("linear.bias", 0)

        def dense(vector: Floats) -> Floats:
            result = activation((weight * vector).sum(1) + bias)
            if config.get("use_residual"):
                result += vector if len(vector) == len(result) else (tensors["residual.weight"] * vector).sum(1)
            return result

        self._dense.append(dense)

    def _unservable(self, why: str) -> StartupError:
        return StartupError(f"{self._checkpoint.name} cannot be served: {why}.")

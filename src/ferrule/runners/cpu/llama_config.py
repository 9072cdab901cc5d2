"""Reads the config.json of Llama and its relatives, and refuses by name what is not implemented."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from ferrule.core.errors import StartupError, brief
from ferrule.core.types import Floats, Json

FAMILIES = {
    "LlamaForCausalLM": "llama",
    "MistralForCausalLM": "mistral",
    "Qwen2ForCausalLM": "qwen2",
    "Qwen3ForCausalLM": "qwen3",
}

# Settings that change the arithmetic, with the values that leave it as it is here.
_NEUTRAL: dict[str, tuple[object, ...]] = {
    "hidden_act": ("silu", "swish"),
    "partial_rotary_factor": (1,),
    "rope_interleaved": (False,),
    "is_causal": (True,),
    "use_bidirectional_attention": (False,),
    "use_mrope": (False,),
    "quantization_config": (),
    "attn_logit_softcapping": (),
    "final_logit_softcapping": (),
    "attention_chunk_size": (),
    "dual_chunk_attention_config": (),
    "clip_qkv": (),
    "num_experts": (),
    "num_local_experts": (),
}
_ROPE_KEYS = {
    "default": (),
    "linear": ("factor",),
    "llama3": ("factor", "low_freq_factor", "high_freq_factor", "original_max_position_embeddings"),
}


class Unimplemented(StartupError):
    """The model may be sound, but needs another runner."""


@dataclass(frozen=True, kw_only=True)
class LlamaConfig:
    vocabulary_size: int
    context_length: int
    hidden: int
    intermediate: int
    heads: int
    kv_heads: int
    head_dim: int
    epsilon: float
    frequencies: Floats
    windows: tuple[int, ...]  # one per layer; 0 sees everything
    tied: bool
    qk_norm: bool
    qkv_bias: bool
    output_bias: bool
    mlp_bias: bool


def read_config(config: Json) -> LlamaConfig:
    family = _family(config)
    for name, neutral in _NEUTRAL.items():
        if config.get(name) is not None and config[name] not in neutral:
            raise _unimplemented(name, config[name])
    hidden, heads = _count(config, "hidden_size"), _count(config, "num_attention_heads")
    kv_heads = _count(config, "num_key_value_heads", heads)
    head_dim = _count(config, "head_dim", 128 if family == "qwen3" else hidden // heads)
    if heads % kv_heads:
        raise _unimplemented("num_key_value_heads", kv_heads)
    if head_dim % 2:
        raise _unimplemented("head_dim", head_dim)
    attention_bias = family in ("llama", "qwen3") and bool(config.get("attention_bias"))
    return LlamaConfig(
        vocabulary_size=_count(config, "vocab_size"),
        context_length=_count(config, "max_position_embeddings", 2048),
        hidden=hidden,
        intermediate=_count(config, "intermediate_size"),
        heads=heads,
        kv_heads=kv_heads,
        head_dim=head_dim,
        epsilon=_number(config, "rms_norm_eps", 1e-6),
        frequencies=_frequencies(config, head_dim),
        windows=_windows(config, family),
        tied=bool(config.get("tie_word_embeddings")),
        qk_norm=family == "qwen3",
        qkv_bias=attention_bias or family == "qwen2",
        output_bias=attention_bias,
        mlp_bias=family == "llama" and bool(config.get("mlp_bias")),
    )


def _family(config: Json) -> str:
    names = config.get("architectures")
    name = str(names[0] if isinstance(names, list) and names else config.get("model_type"))
    if name not in FAMILIES and name not in FAMILIES.values():
        raise Unimplemented(f"The CPU runner lacks the architecture {name}")
    return FAMILIES.get(name, name)


def _frequencies(config: Json, head_dim: int) -> Floats:
    section = "rope_scaling" if config.get("rope_scaling") else "rope_parameters"
    rope = config.get(section) or {}
    if not isinstance(rope, dict):
        raise _unimplemented(section, rope)
    kind = str(rope.get("rope_type") or rope.get("type") or "default")
    if kind not in _ROPE_KEYS:
        raise _unimplemented(f"{section}.rope_type", kind)
    for name, value in rope.items():
        known = name in ("rope_type", "type", "rope_theta", *_ROPE_KEYS[kind])
        if not known and value not in (None, *_NEUTRAL.get(name, ())):
            raise _unimplemented(f"{section}.{name}", value)
    theta = _number(rope, "rope_theta", _number(config, "rope_theta", 10000))
    frequencies = 1 / np.float32(theta) ** (np.arange(0, head_dim, 2, dtype=np.float32) / head_dim)
    values = [_number(rope, name) for name in _ROPE_KEYS[kind]]
    if kind == "linear":
        frequencies /= values[0]
    elif kind == "llama3":
        factor, low, high, trained_length = values
        unscaled_share = np.clip((trained_length * frequencies / (2 * np.pi) - low) / max(high - low, 1e-9), 0, 1)
        frequencies *= unscaled_share + (1 - unscaled_share) / factor
    return frequencies.astype(np.float32)


def _windows(config: Json, family: str) -> tuple[int, ...]:
    layers = _count(config, "num_hidden_layers")
    kinds = config.get("layer_types")
    if kinds is not None and (
        not isinstance(kinds, list)
        or len(kinds) != layers
        or any(kind not in ("full_attention", "sliding_attention") for kind in kinds)
    ):
        raise _unimplemented("layer_types", kinds)
    if family == "llama" and config.get("sliding_window"):
        raise _unimplemented("sliding_window", config["sliding_window"])
    if config.get("sliding_window", 4096) is None or not (family == "mistral" or config.get("use_sliding_window")):
        return (0,) * layers
    window = _count(config, "sliding_window", 4096)
    if kinds:
        return tuple(window * (kind == "sliding_attention") for kind in kinds)
    first = 0 if family == "mistral" else config.get("max_window_layers", 28)
    return tuple(window * (layer >= first) for layer in range(layers))


def _number(config: Json, name: str, default: float | None = None) -> float:
    value = default if config.get(name) is None else config[name]
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 < value < 2**40:
        raise StartupError(f"config.json has {brief(value)} for {name}; it needs a positive number.")
    return value


def _count(config: Json, name: str, default: int | None = None) -> int:
    value = _number(config, name, default)
    if value != int(value) or value >= 2**31:
        raise StartupError(f"config.json has {value} for {name}; it needs a whole number below 2^31.")
    return int(value)


def _unimplemented(name: str, value: Any) -> StartupError:
    return Unimplemented(f"config.json sets {name} to {brief(value)}, which the CPU runner does not implement")

"""Reads the values of a config.json, and refuses by name what is not implemented."""

from __future__ import annotations

from ferrule.core.errors import StartupError, brief
from ferrule.core.types import Json
from ferrule.families.protocol import Unimplemented

# Settings that change the arithmetic, with the values that leave it as the blocks compute it.
NEUTRAL: dict[str, tuple[object, ...]] = {
    "hidden_act": ("silu", "swish"),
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
    "num_experts": (0,),
    "num_local_experts": (0,),
}


def architecture_name(config: Json) -> str:
    names = config.get("architectures")
    return str(names[0] if isinstance(names, list) and names else config.get("model_type"))


def section(config: Json, name: str) -> Json:
    value = config.get(name) or {}
    if not isinstance(value, dict):
        raise unimplemented(name, value)
    return value


def text_config(config: Json) -> Json:
    """That of the text model, if this is a multimodal one's. The whole says how the weights are stored."""
    if "text_config" not in config:
        return config
    stored = {name: config[name] for name in ("tie_word_embeddings", "quantization_config") if name in config}
    return section(config, "text_config") | {"tie_word_embeddings": True} | stored


def require_neutral(config: Json, settings: dict[str, tuple[object, ...]] = NEUTRAL) -> None:
    for name, neutral in settings.items():
        if config.get(name) is not None and config[name] not in neutral:
            raise unimplemented(name, config[name])


def number(config: Json, name: str, default: float | None = None) -> float:
    value = default if config.get(name) is None else config[name]
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 < value < 2**40:
        raise StartupError(f"config.json has {brief(value)} for {name}; it needs a positive number.")
    return value


def count(config: Json, name: str, default: int | None = None) -> int:
    value = number(config, name, default)
    if value != int(value) or value >= 2**31:
        raise StartupError(f"config.json has {value} for {name}; it needs a whole number below 2^31.")
    return int(value)


def layer_types(config: Json, known: tuple[str, ...] = ("full_attention", "sliding_attention")) -> list[str] | None:
    kinds = config.get("layer_types")
    if kinds is not None and (
        not isinstance(kinds, list)
        or len(kinds) != count(config, "num_hidden_layers")
        or any(kind not in known for kind in kinds)
    ):
        raise unimplemented("layer_types", kinds)
    return kinds


def sliding_windows(config: Json, first_layer: int | None) -> tuple[int, ...]:
    """Each layer's window, or 0. Unless the config lists them, those from `first_layer` on slide, if any."""
    layers, kinds = count(config, "num_hidden_layers"), layer_types(config)
    if first_layer is None or config.get("sliding_window", 4096) is None:
        return (0,) * layers
    window = count(config, "sliding_window", 4096)
    if kinds:
        return tuple(window * (kind == "sliding_attention") for kind in kinds)
    return tuple(window * (layer >= first_layer) for layer in range(layers))


def unimplemented(name: str, value: object) -> Unimplemented:
    return Unimplemented(f"config.json sets {name} to {brief(value)}, which the CPU runner does not implement")

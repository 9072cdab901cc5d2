"""Gemma 4: Gemma 3 with larger heads in its full layers, late layers that share KV, and an input for each layer."""

from __future__ import annotations

from dataclasses import dataclass, replace

from ferrule.core.types import Json
from ferrule.families import gemma3, llama
from ferrule.families.blocks.config import count, require_neutral, section, text_config, unimplemented
from ferrule.families.blocks.decoder import Decoder
from ferrule.families.blocks.rope import read_rope
from ferrule.families.gemma3 import FULL, SLIDING
from ferrule.families.protocol import C, Family, Recorder

_DEFAULTS = {"vocab_size": 262144, "num_hidden_layers": 30, "hidden_size_per_layer_input": 256}
_ROPES = {SLIDING: {}, FULL: {"rope_type": "proportional", "partial_rotary_factor": 0.25, "rope_theta": 1e6}}
_NEUTRAL: dict[str, tuple[object, ...]] = {"enable_moe_block": (False,), "use_bidirectional_attention": ("vision",)}
_HEAD_SETTINGS = ("head_dim", "num_key_value_heads")


@dataclass(frozen=True, kw_only=True)
class Gemma4(Decoder):
    input_width: int  # of each layer's own input, or 0

    def begin(self, ops: Recorder[C], stream: C) -> list[C]:
        """A layer's input is its part of a second embedding, and of a projection of the first."""
        if not self.input_width:
            return []
        inputs, projected = (ops.buffer(name, len(self.layers) * self.input_width) for name in ("inputs", "projected"))
        ops.embed("model.embed_tokens_per_layer", inputs, (self.input_width / 2) ** 0.5)
        projection = {"model.per_layer_model_projection": projected.width}
        ops.linear(stream, projection, projected, bias=False, scale=self.hidden_size**-0.5)
        ops.rms_norm(projected, "model.per_layer_projection_norm", self.input_width, self.epsilon, projected)
        ops.add(projected, inputs, 0.5**0.5)
        return [inputs]

    def end_layer(self, ops: Recorder[C], prefix: str, layer: int, stream: C, kept: list[C]) -> None:
        if width := self.input_width:
            gate = ops.buffer("input_gate", width)
            ops.linear(stream, {prefix + "per_layer_input_gate": width}, gate, bias=False)
            ops.gate("gelu_tanh", gate, kept[0].part(layer * width, width), gate)
            residual = self.residual(stream, prefix, "post_per_layer_input_norm")
            residual.add_linear(ops, gate, prefix + "per_layer_projection")
        ops.scale(stream, ops.scalar(prefix + "layer_scalar"))


def read(config: Json) -> Decoder:
    config = gemma3.DEFAULTS | _DEFAULTS | text_config(config)
    require_neutral(config, _NEUTRAL)
    decoder = gemma3.read_plain(config | {"use_bidirectional_attention": None, "num_experts": None}, norm_offset=0)
    decoder = decoder.with_attention(score_scale=1, value_norm=True)
    kinds = [*gemma3.read_layer_kinds(config)[:-1], FULL]
    for kind in dict.fromkeys(kinds):
        decoder = _with_heads(decoder, config, kind, [layer for layer, each in enumerate(kinds) if each == kind])
    if config.get("num_kv_shared_layers"):
        decoder = _with_shared_kv(decoder, config, kinds)
    width = count(config, "hidden_size_per_layer_input") if config["hidden_size_per_layer_input"] else 0
    if width and count(config, "vocab_size_per_layer_input", 262144) != decoder.vocabulary_size:
        raise unimplemented("vocab_size_per_layer_input", config.get("vocab_size_per_layer_input"))
    return Gemma4(**vars(decoder), input_width=width)


def _with_heads(decoder: Decoder, config: Json, kind: str, layers: list[int]) -> Decoder:
    values_are_keys = kind == FULL and bool(config.get("attention_k_eq_v"))
    own = config | _own_settings(config, kind, layers)
    kv_heads, head_dim = llama.read_heads(own)
    rope = read_rope(config, section(section(config, "rope_parameters") or _ROPES, kind), head_dim)
    window = count(config, "sliding_window", 512) if kind == SLIDING else 0
    return decoder.with_attention(
        layers, kv_heads=kv_heads, head_dim=head_dim, rope=rope, window=window, values_are_keys=values_are_keys
    )


def _own_settings(config: Json, kind: str, layers: list[int]) -> Json:
    """What the layers of one kind have in place of the config's. Transformers now saves that for each layer."""
    if "per_layer_config" not in config:
        kv_heads = config.get("attention_k_eq_v") and config.get("num_global_key_value_heads")
        own = {"head_dim": count(config, "global_head_dim", 512)} | (
            {"num_key_value_heads": kv_heads} if kv_heads else {}
        )
        return own if kind == FULL else {}
    listed = {key.lstrip("0") or "0": value for key, value in section(config, "per_layer_config").items()}
    first, *others = (section(listed, str(layer)) for layer in layers)
    if any(each != first for each in others) or first.keys() - _HEAD_SETTINGS:
        raise unimplemented("per_layer_config", config["per_layer_config"])
    return first


def _with_shared_kv(decoder: Decoder, config: Json, kinds: list[str]) -> Decoder:
    """Each of the last layers reads the keys and values of the last layer of its kind that has any."""
    sharing = range(max(0, len(kinds) - count(config, "num_kv_shared_layers")), len(kinds))
    owners = {kind: layer for layer, kind in enumerate(kinds[: sharing.start])}
    if owners.keys() != set(kinds):
        raise unimplemented("num_kv_shared_layers", config["num_kv_shared_layers"])
    for kind, owner in owners.items():
        decoder = decoder.with_attention([layer for layer in sharing if kinds[layer] == kind], kv_layer=owner)
    if config.get("use_double_wide_mlp"):
        plain = llama.read_feed_forward(config)
        decoder = decoder.with_feed_forward(replace(plain, width=2 * plain.width, activation="gelu_tanh"), sharing)
    # Checkpoints hold these for every layer.
    unread = [f".{layer}.self_attn.{name}.weight" for layer in sharing for name in ("k_proj", "v_proj", "k_norm")]
    return replace(decoder, modules=replace(decoder.modules, unread=(*decoder.modules.unread, *unread)))


FAMILY = Family(("Gemma4ForCausalLM", "gemma4_text", "Gemma4ForConditionalGeneration", "gemma4"), read)

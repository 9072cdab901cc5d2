"""Qwen3.5: a gated delta net in most layers, and in the others attention whose result passes a gate."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial

from ferrule.core.types import Json
from ferrule.families import llama
from ferrule.families.blocks.attention import Attention, HeadNorms
from ferrule.families.blocks.config import count, layer_types, require_neutral, text_config, unimplemented
from ferrule.families.blocks.decoder import Decoder
from ferrule.families.blocks.recurrent import GatedDeltaNet, read_taps
from ferrule.families.blocks.residual import Residual
from ferrule.families.blocks.rope import Rope, read_rope, rope_settings
from ferrule.families.protocol import C, Family, Recorder

_DEFAULTS = {"head_dim": 256, "partial_rotary_factor": 0.25, "max_position_embeddings": 32768, "num_key_value_heads": 4}


@dataclass(frozen=True, kw_only=True)
class GatedAttention(Attention):
    """Each head's queries are followed by its gate."""

    def project(self, ops: Recorder[C], prefix: str, layer: int, source: C, angles: C | None) -> C:
        """Returns the gates, and then the queries."""
        assert self.head_norms and angles is not None
        norms, width, kv_width = self.head_norms, self.heads * self.head_dim, self.kv_heads * self.head_dim
        qkv, both = ops.buffer("qkv", 2 * width + 2 * kv_width), ops.buffer("gates_and_queries", 2 * width)
        queries, keys = both.part(width, width), qkv.part(2 * width, kv_width)
        widths = zip(self.qkv_modules, (2 * width, kv_width, kv_width), strict=True)
        ops.linear(source, {prefix + module: each for module, each in widths}, qkv, bias=self.qkv_bias)
        ops.unzip(qkv.part(0, 2 * width), self.head_dim, queries, both.part(0, width))
        for heads, module in ((queries, norms.query_module), (keys, norms.key_module)):
            ops.rms_norm(heads, prefix + module, self.head_dim, norms.epsilon, heads, norms.offset)
            ops.rotate(heads, angles, self.head_dim)
        ops.store_kv(keys, qkv.part(2 * width + kv_width, kv_width), layer)
        return both

    def add(self, ops: Recorder[C], prefix: str, layer: int, projected: C, residual: Residual[C]) -> None:
        width = projected.width // 2
        attended = ops.buffer("attended", width)
        ops.attend(projected.part(width, width), layer, self.window, attended, self.score_scale)
        ops.gate("sigmoid", projected.part(0, width), attended, attended)
        residual.add_linear(ops, attended, prefix + self.output_module, bias=self.output_bias)


def read(config: Json) -> Decoder:
    config = _DEFAULTS | text_config(config)
    require_neutral(config, {"attn_output_gate": (True,)})
    decoder = llama.read_plain(config, partial(_read_rope, config))
    norms = HeadNorms("self_attn.q_norm", "self_attn.k_norm", decoder.epsilon, offset=1)
    decoder = llama.with_attention_bias(decoder, config).with_attention(head_norms=norms)
    decoder = decoder.with_mixer(GatedAttention(**vars(decoder.layers[0].mixer)))
    return replace(decoder.with_mixer(_read_delta_net(config, decoder.epsilon), _linear_layers(config)), norm_offset=1)


def _read_rope(config: Json, head_dim: int) -> Rope:
    """The frequencies take time, height and width in turn. Time has those that are left over."""
    settings = rope_settings(config)
    rope = read_rope(
        config, settings | {"mrope_section": None, "mrope_interleaved": None}, head_dim, may_be_partial=True
    )
    shares = settings.get("mrope_section") or [11, 11, 10]
    if not isinstance(shares, list) or len(shares) < 3 or not all(isinstance(each, int) for each in shares):
        raise unimplemented("the rope's mrope_section", shares)
    axes = (pair % 3 if pair // 3 < shares[pair % 3] else 0 for pair in range(len(rope.frequencies)))
    return replace(rope, axes=tuple(axes))


def _read_delta_net(config: Json, epsilon: float) -> GatedDeltaNet:
    heads, key_heads = count(config, "linear_num_value_heads", 32), count(config, "linear_num_key_heads", 16)
    if heads % key_heads:
        raise unimplemented("linear_num_key_heads", key_heads)
    tiled = bool(config.get("linear_tiled_output"))
    return GatedDeltaNet(
        module="linear_attn",
        taps=read_taps(config, "linear_conv_kernel_dim", 4),
        heads=heads,
        key_heads=key_heads,
        key_dim=count(config, "linear_key_head_dim", 128),
        value_dim=count(config, "linear_value_head_dim", 128),
        epsilon=epsilon,
        tiled_output=tiled,
        output_module="tiled_out_proj" if tiled else "out_proj",  # so that no adapter takes it for the original
    )


def _linear_layers(config: Json) -> list[int]:
    if kinds := layer_types(config, ("linear_attention", "full_attention")):
        return [layer for layer, kind in enumerate(kinds) if kind == "linear_attention"]
    period = count(config, "full_attention_interval", 4)
    return [layer for layer in range(count(config, "num_hidden_layers")) if (layer + 1) % period]


FAMILY = Family(("Qwen3_5ForCausalLM", "qwen3_5_text", "Qwen3_5ForConditionalGeneration", "qwen3_5"), read)

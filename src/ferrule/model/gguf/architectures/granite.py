"""Granite. The converter files a Granite 4 without Mamba layers under the older names, and parts its fused matrices."""

from __future__ import annotations

from ferrule.core.types import Json
from ferrule.model.gguf import decoder
from ferrule.model.gguf.architectures import llama
from ferrule.model.gguf.contents import Contents, Translation

_MULTIPLIERS = {
    "attention.scale": "attention_multiplier",
    "embedding_scale": "embedding_multiplier",
    "residual_scale": "residual_multiplier",
    "logit_scale": "logits_scaling",
}


def read(contents: Contents) -> Translation:
    keys, has_experts = contents.keys, bool(contents.keys.get("expert_count"))
    if keys.get("ssm.conv_kernel") is None and not contents.in_layers("ffn_down_shexp.weight"):
        names = ("GraniteMoeForCausalLM", "granitemoe") if has_experts else ("GraniteForCausalLM", "granite")
        return decoder.translation(contents, _read_config(contents, *names))
    config = _read_config(contents, "GraniteMoeHybridForCausalLM", "granitemoehybrid")
    gate, up, down = (f"ffn_{kind}{'_shexp' * has_experts}" for kind in ("gate", "up", "down"))
    decoder.join(contents, gate, up)
    config |= {
        "layer_types": ["attention"] * config["num_hidden_layers"],
        "position_embedding_type": "rope" if keys.get("rope.scaling.finetuned", True) else "nope",
        "shared_intermediate_size": contents.require(f"blk.0.{down}.weight").shape[-1],
        "num_local_experts": config.get("num_local_experts", 0),
    }
    if keys.get("ssm.conv_kernel") is not None:
        config |= _mamba_config(contents, config["hidden_size"])
    return decoder.translation(contents, config, {gate: "shared_mlp.input_linear", down: "shared_mlp.output_linear"})


def _read_config(contents: Contents, architecture: str, model_type: str) -> Json:
    config, keys = llama.read_config(contents, architecture, model_type), contents.keys
    config["attention_multiplier"] = config["head_dim"] ** -0.5
    return config | {name: keys.number(key) for key, name in _MULTIPLIERS.items() if keys.get(key)}


def _mamba_config(contents: Contents, hidden_size: int) -> Json:
    ssm = contents.keys.under("ssm")
    width, heads = ssm.count("inner_size"), ssm.count("time_step_rank")
    return {
        "mamba_expand": width // hidden_size,
        "mamba_n_heads": heads,
        "mamba_d_head": width // heads,
        "mamba_n_groups": ssm.count("group_count"),
        "mamba_d_state": ssm.count("state_size"),
        "mamba_d_conv": ssm.count("conv_kernel"),
        "mamba_conv_bias": bool(contents.in_layers("ssm_conv1d.bias")),
        "mamba_proj_bias": bool(contents.in_layers("ssm_in.bias")),
    }


READERS = {"granite": read, "granitemoe": read}

"""Granite. The converter files a Granite 4 without Mamba layers under the older names, and parts its fused matrices."""

from __future__ import annotations

from ferrule.core.types import Json
from ferrule.model.gguf import decoder
from ferrule.model.gguf.architectures import llama
from ferrule.model.gguf.contents import Contents, Translation
from ferrule.model.gguf.recurrent import restore_convolutions, restore_decays

_MULTIPLIERS = {
    "attention.scale": "attention_multiplier",
    "embedding_scale": "embedding_multiplier",
    "residual_scale": "residual_multiplier",
    "logit_scale": "logits_scaling",
}
_MAMBA = {
    "ssm_in": "mamba.in_proj",
    "ssm_conv1d": "mamba.conv1d",
    "ssm_a": "mamba.A_log",
    "ssm_d": "mamba.D",
    "ssm_dt.bias": "mamba.dt_bias",
    "ssm_norm": "mamba.norm",
    "ssm_out": "mamba.out_proj",
}


def read(contents: Contents) -> Translation:
    keys, has_experts = contents.keys, bool(contents.keys.get("expert_count"))
    if keys.get("ssm.conv_kernel") is None and not contents.in_layers("ffn_down_shexp.weight"):
        names = ("GraniteMoeForCausalLM", "granitemoe") if has_experts else ("GraniteForCausalLM", "granite")
        return decoder.translation(contents, _read_config(contents, *names))
    config = _read_config(contents, "GraniteMoeHybridForCausalLM", "granitemoehybrid")
    gate, up, down = (f"ffn_{kind}{'_shexp' * has_experts}" for kind in ("gate", "up", "down"))
    decoder.join(contents, gate, up)
    kv_heads = keys.each_layer("attention.head_count_kv", config["num_hidden_layers"])
    config |= {
        "layer_types": ["attention" if heads else "mamba" for heads in kv_heads],
        "position_embedding_type": "rope" if keys.get("rope.scaling.finetuned", True) else "nope",
        "shared_intermediate_size": contents.require(f"blk.0.{down}.weight").shape[-1],
        "num_local_experts": config.get("num_local_experts", 0),
    }
    if keys.get("ssm.conv_kernel") is not None:
        config |= _read_mamba(contents, config["hidden_size"])
    fused = {gate: "shared_mlp.input_linear", down: "shared_mlp.output_linear"}
    return decoder.translation(contents, config, _MAMBA | fused)


def _read_config(contents: Contents, architecture: str, model_type: str) -> Json:
    config, keys = llama.read_config(contents, architecture, model_type), contents.keys
    config["attention_multiplier"] = config["head_dim"] ** -0.5
    return config | {name: keys.number(key) for key, name in _MULTIPLIERS.items() if keys.get(key)}


def _read_mamba(contents: Contents, hidden_size: int) -> Json:
    ssm = contents.keys.under("ssm")
    width, heads = ssm.count("inner_size"), ssm.count("time_step_rank")
    groups, state_size, taps = ssm.count("group_count"), ssm.count("state_size"), ssm.count("conv_kernel")
    restore_convolutions(contents, "ssm_conv1d", width + 2 * groups * state_size, taps)
    restore_decays(contents, heads)
    for ending, length in (("ssm_d", heads), ("ssm_norm.weight", width)):
        for name in contents.in_layers(ending):
            contents.reshape(name, length)
    return {
        "mamba_expand": width // hidden_size,
        "mamba_n_heads": heads,
        "mamba_d_head": width // heads,
        "mamba_n_groups": groups,
        "mamba_d_state": state_size,
        "mamba_d_conv": taps,
        "mamba_conv_bias": bool(contents.in_layers("ssm_conv1d.bias")),
        "mamba_proj_bias": bool(contents.in_layers("ssm_in.bias")),
    }


READERS = {"granite": read, "granitemoe": read, "granitehybrid": read}

"""Granite. The converter files a Granite 4 without Mamba layers under the older names, and parts its fused matrices."""

from __future__ import annotations

from ferrule.model.gguf import decoder
from ferrule.model.gguf.architectures import llama
from ferrule.model.gguf.contents import Contents

_MULTIPLIERS = {
    "attention.scale": "attention_multiplier",
    "embedding_scale": "embedding_multiplier",
    "residual_scale": "residual_multiplier",
    "logit_scale": "logits_scaling",
}
_FUSED = {"ffn_gate": "shared_mlp.input_linear", "ffn_down": "shared_mlp.output_linear"}


def read(contents: Contents) -> decoder.Translation:
    keys = contents.keys
    is_fourth = keys.get("ssm.conv_kernel") is not None
    names = ("GraniteMoeHybridForCausalLM", "granitemoehybrid") if is_fourth else ("GraniteForCausalLM", "granite")
    config = llama.read_config(contents, *names)
    config["attention_multiplier"] = config["head_dim"] ** -0.5
    config |= {name: keys.number(key) for key, name in _MULTIPLIERS.items() if keys.get(key)}
    if not is_fourth:
        return decoder.translation(contents, config)
    decoder.join(contents, "ffn_gate", "ffn_up")
    config |= {
        "layer_types": ["attention"] * config["num_hidden_layers"],
        "position_embedding_type": "rope" if keys.get("rope.scaling.finetuned", True) else "nope",
        "shared_intermediate_size": keys.count("expert_shared_feed_forward_length", config["intermediate_size"]),
        "num_local_experts": 0,
    }
    return decoder.translation(contents, config, _FUSED)


READERS = {"granite": read}

"""LFM2. A layer without KV heads is a convolution."""

from __future__ import annotations

from ferrule.model.gguf import decoder
from ferrule.model.gguf.contents import Contents, Translation
from ferrule.model.gguf.recurrent import restore_convolutions

_IN_LAYER = {
    "attn_norm": "operator_norm",
    "attn_q_norm": "self_attn.q_layernorm",
    "attn_k_norm": "self_attn.k_layernorm",
    "attn_output": "self_attn.out_proj",
    "ffn_norm": "ffn_norm",
    "ffn_gate": "feed_forward.w1",
    "ffn_up": "feed_forward.w3",
    "ffn_down": "feed_forward.w2",
    **{f"shortconv.{module}.weight": f"conv.{module}.weight" for module in ("in_proj", "conv", "out_proj")},
}


def read(contents: Contents) -> Translation:
    config, keys = decoder.read_config(contents, "Lfm2ForCausalLM", "lfm2"), contents.keys
    if keys.get("attention.sliding_window"):
        raise keys.unimplemented("attention.sliding_window")
    kv_heads = keys.each_layer("attention.head_count_kv", config["num_hidden_layers"])
    config |= {
        "layer_types": ["full_attention" if heads else "conv" for heads in kv_heads],
        "conv_L_cache": keys.count("shortconv.l_cache"),
        "norm_eps": config["rms_norm_eps"],
        "block_auto_adjust_ff_dim": False,
    }
    restore_convolutions(contents, "shortconv.conv", config["hidden_size"], config["conv_L_cache"])
    return decoder.translation(contents, config, _IN_LAYER, {"token_embd_norm": "model.embedding_norm"})


READERS = {"lfm2": read}

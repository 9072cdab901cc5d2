"""Qwen3.5. The converter tiles the value heads: the first of every key head, then each second one, and so on."""

from __future__ import annotations

from functools import partial

import numpy as np

from ferrule.core.types import Json
from ferrule.model.gguf import decoder
from ferrule.model.gguf.contents import Contents, Translation
from ferrule.model.gguf.recurrent import restore_convolutions, restore_decays
from ferrule.model.tensors import views

_IN_LAYER = {
    "post_attention_norm": "post_attention_layernorm",
    "attn_qkv": "linear_attn.in_proj_qkv",
    "attn_gate": "linear_attn.in_proj_z",
    "ssm_beta": "linear_attn.in_proj_b",
    "ssm_alpha": "linear_attn.in_proj_a",
    "ssm_conv1d": "linear_attn.conv1d",
    "ssm_a": "linear_attn.A_log",
    "ssm_dt.bias": "linear_attn.dt_bias",
    "ssm_norm": "linear_attn.norm",
}


def read(contents: Contents) -> Translation:
    config, ssm = decoder.read_config(contents, "Qwen3_5ForCausalLM", "qwen3_5_text"), contents.keys.under("ssm")
    heads, key_heads, width = ssm.count("time_step_rank"), ssm.count("group_count"), ssm.count("inner_size")
    if heads % key_heads or width % heads:
        raise ssm.wrong("time_step_rank", "a multiple of group_count that divides inner_size")
    layers = range(config["num_hidden_layers"])
    config["rope_parameters"].setdefault("partial_rotary_factor", 1.0)
    config |= {
        "layer_types": [
            "linear_attention" if f"blk.{n}.ssm_a" in contents.tensors else "full_attention" for n in layers
        ],
        "linear_num_value_heads": heads,
        "linear_num_key_heads": key_heads,
        "linear_key_head_dim": ssm.count("state_size"),
        "linear_value_head_dim": width // heads,
        "linear_conv_kernel_dim": ssm.count("conv_kernel"),
        # A quantized block of the last matrix may span two heads, so that its columns have to stay as they are.
        "linear_tiled_output": heads != key_heads,
    }
    channels = 2 * key_heads * config["linear_key_head_dim"] + width
    restore_convolutions(contents, "ssm_conv1d", channels, config["linear_conv_kernel_dim"])
    restore_decays(contents, heads)
    _part(contents, "attn_qkv_gate", "attn_qkv", "attn_gate", channels)
    _part(contents, "ssm_beta_alpha", "ssm_beta", "ssm_alpha", heads)
    rows = {"attn_qkv.weight": channels, "ssm_conv1d.weight": channels, "attn_gate.weight": width}
    for ending in (*rows, "ssm_beta.weight", "ssm_alpha.weight", "ssm_a", "ssm_dt.bias"):
        _untile(contents, config, ending, rows.get(ending, heads), width // heads if ending in rows else 1)
    decoder.remove_norm_offsets(contents)
    output = "linear_attn.tiled_out_proj" if config["linear_tiled_output"] else "linear_attn.out_proj"
    return decoder.translation(contents, config, _IN_LAYER | {"ssm_out": output})


def _part(contents: Contents, fused: str, first: str, second: str, first_rows: int) -> None:
    """Newer files join these."""
    for name in contents.in_layers(f"{fused}.weight"):
        tensor = contents.tensors.pop(name)
        cut = min(first_rows, tensor.shape[0] - 1)
        contents.tensors[name.replace(fused, first)] = views.row_range(tensor, 0, cut)
        contents.tensors[name.replace(fused, second)] = views.row_range(tensor, cut, tensor.shape[0])


def _untile(contents: Contents, config: Json, ending: str, rows: int, head_rows: int) -> None:
    """The value heads are a tensor's last rows."""
    names = contents.in_layers(ending)
    for name in names:
        contents.require(name, rows, *contents.tensors[name].shape[1:])
    if names:
        first = rows - config["linear_num_value_heads"] * head_rows
        grouped = np.arange(first, rows).reshape(-1, config["linear_num_key_heads"], head_rows).swapaxes(0, 1)
        contents.change(ending, partial(views.reordered, order=np.concatenate([np.arange(first), grouped.ravel()])))


READERS = {"qwen35": read}

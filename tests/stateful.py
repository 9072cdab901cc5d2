"""Settings of random checkpoints, one for each kind of state that layers keep beside plain KV pages."""

DELTA_NET = {
    "head_dim": 16,
    "layer_types": ["linear_attention", "full_attention", "linear_attention"],
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "linear_key_head_dim": 10,
    "linear_value_head_dim": 20,
}
CONVOLUTIONS = {"layer_types": ["conv", "conv", "full_attention"], "block_multiple_of": 10}
MAMBA = {
    "layer_types": ["linear_attention", "full_attention", "linear_attention"],
    "mamba_n_heads": 6,
    "mamba_d_state": 14,
    "num_local_experts": 0,
    "shared_intermediate_size": 100,
}
KINDS = {
    "every layer slides": {"family": "Mistral", "sliding_window": 40},
    "some layers slide": {"family": "Qwen2", "use_sliding_window": True, "sliding_window": 21, "max_window_layers": 1},
    "delta net": {"family": "Qwen3_5", **DELTA_NET},
    "convolutions": {"family": "Lfm2", **CONVOLUTIONS},
    "mamba": {"family": "GraniteMoeHybrid", **MAMBA},
}

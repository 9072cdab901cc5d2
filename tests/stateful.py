"""Random checkpoints, one for each kind of state that layers keep beside plain KV pages."""

KINDS = {
    "every layer slides": {"family": "Mistral", "sliding_window": 40},
    "some layers slide": {"family": "Qwen2", "use_sliding_window": True, "sliding_window": 21, "max_window_layers": 1},
}

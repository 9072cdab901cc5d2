"""The frequencies of rotary position embeddings."""

from __future__ import annotations

import numpy as np

from ferrule.core.types import Floats, Json
from ferrule.families.blocks.config import NEUTRAL, number, unimplemented

_KEYS = {
    "default": (),
    "linear": ("factor",),
    "llama3": ("factor", "low_freq_factor", "high_freq_factor", "original_max_position_embeddings"),
}


def rope_frequencies(config: Json, head_dim: int) -> Floats:
    section = "rope_scaling" if config.get("rope_scaling") else "rope_parameters"
    rope = config.get(section) or {}
    if not isinstance(rope, dict):
        raise unimplemented(section, rope)
    kind = str(rope.get("rope_type") or rope.get("type") or "default")
    if kind not in _KEYS:
        raise unimplemented(f"{section}.rope_type", kind)
    for name, value in rope.items():
        known = name in ("rope_type", "type", "rope_theta", *_KEYS[kind])
        if not known and value not in (None, *NEUTRAL.get(name, ())):
            raise unimplemented(f"{section}.{name}", value)
    theta = number(rope, "rope_theta", number(config, "rope_theta", 10000))
    frequencies = 1 / np.float32(theta) ** (np.arange(0, head_dim, 2, dtype=np.float32) / head_dim)
    values = [number(rope, name) for name in _KEYS[kind]]
    if kind == "linear":
        frequencies /= values[0]
    elif kind == "llama3":
        factor, low, high, trained_length = values
        unscaled_share = np.clip((trained_length * frequencies / (2 * np.pi) - low) / max(high - low, 1e-9), 0, 1)
        frequencies *= unscaled_share + (1 - unscaled_share) / factor
    return frequencies.astype(np.float32)

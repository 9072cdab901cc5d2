"""Rotary position embeddings: their frequencies, and the ways of stretching them over a longer context."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from ferrule.core.types import Floats, Json
from ferrule.families.blocks.config import number, unimplemented
from ferrule.families.protocol import C, Recorder

_TRAINED_LENGTH = "original_max_position_embeddings"
_COMMON_KEYS = ("rope_type", "type", "rope_theta", "partial_rotary_factor")
_YARN_KEYS = ("attention_factor", "beta_fast", "beta_slow", "mscale", "mscale_all_dim", "truncate")
_KEYS = {
    "default": (),
    "linear": ("factor",),
    "llama3": ("factor", "low_freq_factor", "high_freq_factor", _TRAINED_LENGTH),
    "yarn": ("factor", _TRAINED_LENGTH, *_YARN_KEYS),
}


@dataclass(frozen=True, eq=False)
class Rope:
    frequencies: Floats  # one for each pair of a head's columns that turns
    magnitude: float = 1

    def record(self, ops: Recorder[C], buffer_name: str) -> C:
        """Returns each row's angles."""
        angles = ops.buffer(buffer_name, 2 * len(self.frequencies))
        ops.angles(self.frequencies, angles)
        if self.magnitude != 1:
            ops.scale(angles, self.magnitude)
        return angles


def rope_settings(config: Json) -> Json:
    """As one object, which is how Transformers 5 saves them. Earlier versions spread them over the config."""
    section = "rope_scaling" if config.get("rope_scaling") else "rope_parameters"
    own = config.get(section) or {}
    if not isinstance(own, dict):
        raise unimplemented(section, own)
    return {name: config[name] for name in ("rope_theta", "partial_rotary_factor") if name in config} | own


def rope_kind(settings: Json) -> str:
    return str(settings.get("rope_type") or settings.get("type") or "default")


def read_rope(config: Json, head_dim: int) -> Rope:
    settings = rope_settings(config)
    kind = rope_kind(settings)
    if kind not in _KEYS:
        raise unimplemented("rope_type", kind)
    for name, value in settings.items():
        if value is not None and name not in (*_COMMON_KEYS, *_KEYS[kind]):
            raise unimplemented(f"the rope's {name}", value)
    if number(settings, "partial_rotary_factor", 1) != 1:
        raise unimplemented("partial_rotary_factor", settings["partial_rotary_factor"])
    theta = number(settings, "rope_theta", 10000)
    frequencies = 1 / np.float32(theta) ** (np.arange(0, head_dim, 2, dtype=np.float32) / head_dim)
    if kind == "default":
        return Rope(frequencies)
    if kind == "linear":
        return Rope(frequencies / number(settings, "factor"))
    context = number(config, "max_position_embeddings", 2048)
    trained_length = number(config, _TRAINED_LENGTH, number(settings, _TRAINED_LENGTH, context))
    factor = number(settings, "factor", context / trained_length)
    if kind == "llama3":
        return Rope(_blend(frequencies, factor, _llama3_shares(settings, frequencies, trained_length)))
    shares = _yarn_shares(settings, len(frequencies), theta, trained_length)
    return Rope(_blend(frequencies, factor, shares), _yarn_magnitude(settings, factor))


def _blend(frequencies: Floats, factor: float, unscaled_shares: Floats) -> Floats:
    """Fast pairs keep their frequency, slow ones are slowed by `factor`, and those between get some of each."""
    shares = np.clip(unscaled_shares, 0, 1)
    return (frequencies * (shares + (1 - shares) / factor)).astype(np.float32)


def _llama3_shares(settings: Json, frequencies: Floats, trained_length: float) -> Floats:
    low, high = number(settings, "low_freq_factor"), number(settings, "high_freq_factor")
    return (trained_length * frequencies / (2 * np.pi) - low) / max(high - low, 1e-9)


def _yarn_shares(settings: Json, pairs: int, theta: float, trained_length: float) -> Floats:
    def pair_that_turns(times: float) -> float:
        return pairs * math.log(trained_length / (2 * math.pi * times)) / math.log(theta)

    if theta == 1:
        raise unimplemented("rope_theta", theta)
    first, last = pair_that_turns(number(settings, "beta_fast", 32)), pair_that_turns(number(settings, "beta_slow", 1))
    if settings.get("truncate", True):
        first, last = math.floor(first), math.ceil(last)
    first, last = max(first, 0), min(last, 2 * pairs - 1)
    return 1 - (np.arange(pairs, dtype=np.float32) - first) / (last - first or 0.001)


def _yarn_magnitude(settings: Json, factor: float) -> float:
    growth = 0.1 * math.log(max(factor, 1))
    implied = 1 + growth
    if settings.get("mscale") and settings.get("mscale_all_dim"):
        implied = (1 + growth * number(settings, "mscale")) / (1 + growth * number(settings, "mscale_all_dim"))
    return number(settings, "attention_factor", implied)

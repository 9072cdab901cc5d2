"""Rotary position embeddings: their frequencies, and the ways of stretching them over a longer context."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from ferrule.core.types import Floats, Json
from ferrule.families.blocks.config import count, number, section, unimplemented
from ferrule.families.protocol import C, LongFrequencies, Recorder

_TRAINED_LENGTH = "original_max_position_embeddings"
_COMMON_KEYS = ("rope_type", "type", "rope_theta", "partial_rotary_factor")
_YARN_KEYS = ("attention_factor", "beta_fast", "beta_slow", "mscale", "mscale_all_dim", "truncate")
_KEYS = {
    "default": (),
    "linear": ("factor",),
    "llama3": ("factor", "low_freq_factor", "high_freq_factor", _TRAINED_LENGTH),
    "yarn": ("factor", _TRAINED_LENGTH, *_YARN_KEYS),
    "longrope": ("factor", _TRAINED_LENGTH, "attention_factor", "short_factor", "long_factor"),
    "proportional": ("factor",),
}


@dataclass(frozen=True, eq=False)
class Rope:
    frequencies: Floats  # one for each pair of a head's columns that turns
    magnitude: float = 1
    long: LongFrequencies | None = None
    axes: tuple[int, ...] = ()  # for each frequency, which coordinate of an image's token it takes

    def record(self, ops: Recorder[C], buffer_name: str) -> C:
        """Returns each row's angles."""
        angles = ops.buffer(buffer_name, 2 * len(self.frequencies))
        ops.angles(self.frequencies, angles, self.long, self.axes)
        if self.magnitude != 1:
            ops.scale(angles, self.magnitude)
        return angles


def rope_settings(config: Json) -> Json:
    """As one object, which is how Transformers 5 saves them. Earlier versions spread them over the config."""
    own = section(config, "rope_scaling") or section(config, "rope_parameters")
    return {name: config[name] for name in ("rope_theta", "partial_rotary_factor") if name in config} | own


def rope_kind(settings: Json) -> str:
    return str(settings.get("rope_type") or settings.get("type") or "default")


def read_rope(config: Json, settings: Json, head_dim: int, may_be_partial: bool = False) -> Rope:
    kind = rope_kind(settings)
    if kind not in _KEYS:
        raise unimplemented("rope_type", kind)
    for name, value in settings.items():
        if value is not None and name not in (*_COMMON_KEYS, *_KEYS[kind]):
            raise unimplemented(f"the rope's {name}", value)
    share = number(settings, "partial_rotary_factor", 1)
    width = head_dim if kind == "proportional" else int(head_dim * share)
    if share > 1 or (width != head_dim and not may_be_partial) or width % 2 or not width:
        raise unimplemented("partial_rotary_factor", share)
    theta = number(settings, "rope_theta", 10000)
    frequencies: Floats = np.reciprocal(np.float32(theta) ** (np.arange(0, width, 2, dtype=np.float32) / width))
    if kind == "default":
        return Rope(frequencies)
    if kind == "linear":
        return Rope(frequencies / number(settings, "factor"))
    if kind == "proportional":  # the slowest pairs stand still
        frequencies[int(share * head_dim // 2) :] = 0
        return Rope(frequencies / number(settings, "factor", 1))
    context = count(config, "max_position_embeddings", 2048)
    trained_length = count(config, _TRAINED_LENGTH, count(settings, _TRAINED_LENGTH, context))
    factor = number(settings, "factor", context / trained_length)
    if kind == "llama3":
        return Rope(_blend(frequencies, factor, _llama3_shares(settings, frequencies, trained_length)))
    if kind == "longrope":
        return _longrope(settings, frequencies, trained_length, factor)
    shares = _yarn_shares(settings, len(frequencies), theta, trained_length)
    return Rope(_blend(frequencies, factor, shares), _yarn_magnitude(settings, factor))


def _longrope(settings: Json, frequencies: Floats, trained_length: int, factor: float) -> Rope:
    def slowed_by(name: str) -> Floats:
        listed = settings.get(name)
        if not isinstance(listed, list) or len(listed) != len(frequencies):
            raise unimplemented(f"the rope's {name}", listed)
        return np.asarray(frequencies / [number({name: each}, name) for each in listed], np.float32)

    implied = math.sqrt(1 + math.log(max(factor, 1)) / math.log(max(trained_length, 2)))
    long = LongFrequencies(trained_length, slowed_by("long_factor"))
    return Rope(slowed_by("short_factor"), number(settings, "attention_factor", implied), long)


def _blend(frequencies: Floats, factor: float, unscaled_shares: Floats) -> Floats:
    """Fast pairs keep their frequency, slow ones are slowed by `factor`, and those between get some of each."""
    shares = np.clip(unscaled_shares, 0, 1)
    return np.asarray(frequencies * (shares + (1 - shares) / factor), np.float32)


def _llama3_shares(settings: Json, frequencies: Floats, trained_length: float) -> Floats:
    low, high = number(settings, "low_freq_factor"), number(settings, "high_freq_factor")
    return np.asarray((trained_length * frequencies / (2 * np.pi) - low) / max(high - low, 1e-9), np.float32)


def _yarn_shares(settings: Json, pairs: int, theta: float, trained_length: float) -> Floats:
    def pair_that_turns(times: float) -> float:
        return pairs * math.log(trained_length / (2 * math.pi * times)) / math.log(theta)

    if theta == 1:
        raise unimplemented("rope_theta", theta)
    first, last = pair_that_turns(number(settings, "beta_fast", 32)), pair_that_turns(number(settings, "beta_slow", 1))
    if settings.get("truncate", True):
        first, last = math.floor(first), math.ceil(last)
    first, last = max(first, 0), min(last, 2 * pairs - 1)
    return np.asarray(1 - (np.arange(pairs) - first) / (last - first or 0.001), np.float32)


def _yarn_magnitude(settings: Json, factor: float) -> float:
    growth = 0.1 * math.log(max(factor, 1))
    implied = 1 + growth
    if settings.get("mscale") and settings.get("mscale_all_dim"):
        implied = (1 + growth * number(settings, "mscale")) / (1 + growth * number(settings, "mscale_all_dim"))
    return number(settings, "attention_factor", implied)

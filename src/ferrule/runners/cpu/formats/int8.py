"""Weights of 8 bits, with one float16 scale for every 64 inputs."""

from __future__ import annotations

import numpy as np

from ferrule._native import Dtype
from ferrule.core.types import Floats
from ferrule.model.tensors.source import FLOAT_DTYPES

_GROUP = 64


class Int8:
    dtype = Dtype.int8
    quantization = "int8"
    sources: tuple[str, ...] = FLOAT_DTYPES
    worth_caching = True

    def rounded(self, weights: Floats) -> Floats:
        result = np.empty_like(weights)
        for start in range(0, weights.shape[1], _GROUP):
            group = weights[:, start : start + _GROUP]
            scale = (np.abs(group).max(1, keepdims=True) * np.float32(1 / 127)).astype(np.float16).astype(np.float32)
            result[:, start : start + _GROUP] = np.rint(group * (1 / np.maximum(scale, 1e-20))).clip(-127, 127) * scale
        return result

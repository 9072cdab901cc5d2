"""Weights of 8 bits, with one float16 scale for every 64 inputs, and activations of 16 bits with a scale a row."""

from __future__ import annotations

from ferrule._native import Dtype
from ferrule.core.types import Floats
from ferrule.model.tensors.source import FLOAT_DTYPES
from ferrule.runners.cpu.formats.groups import in_groups, joined, rounded_activations, rounded_weights

_GROUP = 64


class Int8:
    dtype = Dtype.int8
    quantization = "int8"
    sources: tuple[str, ...] = FLOAT_DTYPES
    worth_caching = True

    def rounded(self, weights: Floats) -> Floats:
        return joined(rounded_weights(in_groups(weights, _GROUP)), weights.shape[1])

    def rounded_inputs(self, rows: Floats) -> Floats:
        return rounded_activations(rows, steps=32767)

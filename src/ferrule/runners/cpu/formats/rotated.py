"""Weights and activations of 8 bits, rounded in groups of 64 that a Hadamard matrix has turned."""

from __future__ import annotations

import numpy as np

from ferrule._native import Dtype
from ferrule.core.types import Floats
from ferrule.runners.cpu.formats.groups import in_groups, joined, peaks, rounded_activations, rounded_weights
from ferrule.runners.cpu.formats.int8 import Int8

_GROUP = 64


class Rotated(Int8):
    dtype = Dtype.int8_rotated

    def rounded(self, weights: Floats) -> Floats:
        groups = _turned(in_groups(weights, _GROUP))
        return joined(_turned(rounded_weights(groups, self._weights_peak)), weights.shape[1])

    def rounded_inputs(self, rows: Floats) -> Floats:
        groups = _turned(in_groups(rows, _GROUP))
        return joined(_turned(rounded_activations(groups, self._inputs_peak)), rows.shape[1])

    def _weights_peak(self, groups: Floats) -> Floats:
        return peaks(groups)

    def _inputs_peak(self, groups: Floats) -> Floats:
        return peaks(groups)


def _turned(groups: Floats) -> Floats:
    """Its own inverse. It adds in the kernels' order, so that what is rounded next rounds the same way."""
    values = groups * np.float32(_GROUP**-0.5)
    for distance in (1, 2, 4, 8, 16, 32):
        pairs = values.reshape(-1, 2, distance)
        values = np.stack([pairs[:, 0] + pairs[:, 1], pairs[:, 0] - pairs[:, 1]], 1)
    return values.reshape(groups.shape)

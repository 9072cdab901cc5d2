"""The rotated format with steps so coarse that each run of eight products fits 16 bits. See csrc/formats/bounded.h."""

from __future__ import annotations

import numpy as np

from ferrule._native import Dtype
from ferrule.core.types import Floats
from ferrule.runners.cpu.formats.groups import peaks
from ferrule.runners.cpu.formats.rotated import Rotated

_PER_WEIGHTS_LENGTH, _PER_INPUTS_LENGTH = np.float32(127) / (np.array([196, 167], np.float32) - np.float32(1.6))


class Bounded(Rotated):
    """It adds in the kernels' order, so that it finds the same scales."""

    dtype = Dtype.int8_bounded

    def _weights_peak(self, groups: Floats) -> Floats:
        pairs = _by_quad(groups * groups).sum(-1)
        runs = (pairs[..., 0, :] + pairs[..., 1, :]) + (pairs[..., 2, :] + pairs[..., 3, :])
        longest = np.sqrt(runs.max((-2, -1)))[..., None]
        result: Floats = np.maximum(longest * _PER_WEIGHTS_LENGTH, peaks(groups)) + np.float32(127 * 2**-25)
        return result

    def _inputs_peak(self, groups: Floats) -> Floats:
        squares, pairs = _by_quad(groups * groups), _by_quad(groups).sum(-1).reshape(*groups.shape[:2], -1)
        runs = (squares[..., 0, :, :] + squares[..., 2, :, :]) + (squares[..., 1, :, :] + squares[..., 3, :, :])
        lengths = runs.sum(-1).reshape(*groups.shape[:2], -1) * _PER_INPUTS_LENGTH**2
        result: Floats = np.sqrt(peaks(np.concatenate([groups * groups, pairs * pairs, lengths], -1)))
        return result


def _by_quad(groups: Floats) -> Floats:
    """[row, group, 16 inputs, quad, pair, input]"""
    return groups.reshape(*groups.shape[:2], 4, 4, 2, 2)

"""Rounding to 8 bits in groups of inputs, as the kernels do it."""

from __future__ import annotations

import numpy as np

from ferrule.core.types import Floats


def in_groups(rows: Floats, size: int) -> Floats:
    """[row, group, input], with zeros to fill the last group."""
    return np.pad(rows, [(0, 0), (0, -rows.shape[1] % size)]).reshape(len(rows), -1, size)


def joined(groups: Floats, width: int) -> Floats:
    return groups.reshape(len(groups), -1)[:, :width]


def rounded_weights(groups: Floats) -> Floats:
    """Each group has a float16 scale."""
    scale = (np.abs(groups).max(-1, keepdims=True) * np.float32(1 / 127)).astype(np.float16).astype(np.float32)
    result: Floats = np.rint(groups * (1 / np.maximum(scale, 1e-20))).clip(-127, 127) * scale
    return result


def rounded_activations(groups: Floats, steps: int = 127) -> Floats:
    """Each group has a float32 scale, which brings its peak to `steps`."""
    peak = np.maximum(np.abs(groups).max(-1, keepdims=True), np.float32(1e-30))
    result: Floats = np.rint(groups * (steps / peak)) * (peak / steps)
    return result

"""Rounding to 8 bits in groups of inputs, as the kernels do it."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from ferrule.core.types import Floats


def in_groups(rows: Floats, size: int) -> Floats:
    """[row, group, input], with zeros to fill the last group."""
    return np.pad(rows, [(0, 0), (0, -rows.shape[1] % size)]).reshape(len(rows), -1, size)


def joined(groups: Floats, width: int) -> Floats:
    return groups.reshape(len(groups), -1)[:, :width]


def peaks(groups: Floats) -> Floats:
    result: Floats = np.maximum(np.abs(groups).max(-1, keepdims=True), np.float32(1e-30))
    return result


def rounded_weights(groups: Floats, peak_of: Callable[[Floats], Floats] = peaks) -> Floats:
    """Each group has a float16 scale, which brings its peak to 127."""
    scale = (peak_of(groups) * np.float32(1 / 127)).astype(np.float16).astype(np.float32)
    result: Floats = np.rint(groups * (1 / np.maximum(scale, 1e-20))).clip(-127, 127) * scale
    return result


def rounded_activations(groups: Floats, peak_of: Callable[[Floats], Floats] = peaks, steps: int = 127) -> Floats:
    """Each group has a float32 scale, which brings its peak to `steps`."""
    peak = peak_of(groups)
    result: Floats = np.rint(groups * (np.float32(steps) / peak)) * (peak / np.float32(steps))
    return result

"""Slow NumPy twins of the kernels, and the plumbing to run one operation."""

import numpy as np

from ferrule import _native
from ferrule._native import Dtype, KvDtype

KERNELS = _native.kernels()
EIGHT_BITS = [Dtype.int8, Dtype.int8_rotated, Dtype.int8_bounded]


def pack(processor, weights, dtype):
    source_dtype = Dtype.float32 if dtype in EIGHT_BITS else dtype
    source = weights.astype(np.float16) if dtype == Dtype.float16 else weights
    if dtype == Dtype.bfloat16:
        source = (weights.view(np.uint32) >> 16).astype(np.uint16)
    return pack_stored(processor, source.view(np.uint8), source_dtype, dtype, weights.shape)


def pack_stored(processor, raw, source_dtype, dtype, shape):
    panels = np.zeros(_native.packed_bytes(*shape, dtype), np.uint8)
    assert processor.pack(raw, source_dtype, dtype, panels)
    return _native.Matrix(panels, *shape, dtype)


def attention(queries, keys, values, window, causal=True):
    """Attention over [position, head, dim]."""
    group = queries.shape[1] // keys.shape[1]
    scores = np.einsum("qhd,khd->hqk", queries.astype(float), keys.repeat(group, 1)) / np.sqrt(queries.shape[2])
    age = np.arange(len(queries))[:, None] - np.arange(len(queries))
    weights = np.exp(scores - scores.max(-1, keepdims=True)) * (
        ((age >= 0) | (not causal)) & (abs(age) < (window or len(queries)))
    )
    return np.einsum("hqk,khd->qhd", weights / weights.sum(-1, keepdims=True), values.repeat(group, 1))


class Bench:
    """A program whose token i embeds as row i of `rows`."""

    def __init__(self, kernel, rows, heads=1, dim=2, kv=KvDtype.float32, threads=2):
        processor = _native.Processor(kernel, threads)
        head_bytes = _native.kv_head_bytes(dim, kv)
        self.program = _native.Program(processor)
        self.program.place_kv(1, np.zeros((16, (heads + 1) * head_bytes), np.uint8), head_bytes, heads, dim, kv)
        self.source = self.program.buffer(rows.shape[1])
        self.program.embed(pack(processor, rows, Dtype.float32), self.source)
        self._count = len(rows)

    def run(self, result, start=0, stop=None, pages=(9, 3, 15, 0, 7, 8)):
        positions = range(start, stop or self._count)
        out = np.empty((len(positions), result.width), np.float32)
        self.program.run(positions, positions, [0] * len(positions), pages, range(len(positions)), result, out)
        return out

"""Layers with heads of their own number and size share a page, and one may read another's."""

import numpy as np

from ferrule import _native
from ferrule.families.protocol import PagedKv
from ferrule.runners.cpu.kv_layout import KvLayout
from tests.kernels.twins import KERNELS, attention, pack


def test_unlike_layers_do_not_overlap():
    states = [PagedKv(3, 8, window=5), None, PagedKv(1, 24), PagedKv(2, 16)]
    rows = np.random.default_rng(0).normal(size=(40, 160)).astype(np.float32)
    processor, layout = _native.Processor(KERNELS[0], 2), KvLayout(states, "float32")
    program = _native.Program(processor)
    layout.place(program, np.zeros((3, layout.page_bytes), np.uint8))
    source, out = program.buffer(160), program.buffer(3 * 96)
    program.embed(pack(processor, rows, _native.Dtype.float32), source)
    kept = {layer: kv for layer, kv in enumerate(states) if kv}
    for layer, (heads, dim, _) in kept.items():
        program.store_kv(source.part(0, heads * dim), source.part(32, heads * dim), layer)
    for index, (layer, kv) in enumerate(kept.items()):
        program.attend(source.part(64, 96), layer, kv.window, out.part(96 * index, 96))
    result = np.empty((40, out.width), np.float32)
    program.run(range(40), range(40), [0] * 40, [2, 0, 1], range(40), out, result)

    for ours, (heads, dim, window) in zip(np.split(result, 3, 1), kept.values(), strict=True):
        keys, values = (rows[:, start : start + heads * dim].reshape(40, heads, dim) for start in (0, 32))
        expected = attention(rows[:, 64:].reshape(40, -1, dim), keys, values, window)
        np.testing.assert_allclose(ours, expected.reshape(40, -1), atol=1e-5)

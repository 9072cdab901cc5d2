"""Calls of each kernel with odd sizes. As a program, this compiles them all for the GPUs that it is given."""

import sys

import numpy as np
import torch

from ferrule.core.request import ImageSpan
from ferrule.runners.gpu.plan import Inputs, plan_step
from ferrule.runners.gpu.twins import Sight
from ferrule.runners.protocol import PAGE_SIZE, Chunk

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
MOST_SHARED_BYTES = 99 << 10  # of the smallest device that is supported
DECODING = [(300, 1), (17, 3), (0, 1), (130, 6)]  # where each chunk starts, and its length
PROMPTS = [(5, 37), (140, 1), (0, 33)]


def noise(*shape, dtype=torch.float32):
    return torch.randn(shape, device=DEVICE).to(dtype)


def columns(rows, width, dtype):
    """Of a wider buffer."""
    return noise(rows, width + 48, dtype=dtype)[:, 16 : 16 + width]


def ragged(spans, buckets=(), busy_tiles=1, images=()):
    """The inputs of a step whose pages are shuffled, and how many pages there are."""
    counts = [-(-(start + length) // PAGE_SIZE) for start, length in spans]
    tables = (np.split(np.random.default_rng(seed).permutation(sum(counts)), np.cumsum(counts)) for seed in (0, 1))
    chunks = [
        Chunk([0] * length, start, list(own), [], window_pages=list(sliding), images=() if index else images)
        for index, ((start, length), own, sliding) in enumerate(zip(spans, *tables, strict=False))
    ]
    plan = plan_step(chunks, buckets, busy_tiles)
    return Inputs.of(torch.from_numpy(plan.numbers).to(DEVICE), plan.shape), sum(counts)


def attend(dtype, spans, heads, kv_heads, dim, *sight, kind=0, **options):
    """Of the step's first kind of tile, or its last."""
    inputs, pages = ragged(spans, **options)
    out, queries = (columns(len(inputs.tokens), heads * dim, dtype) for _ in range(2))
    cache = noise(pages, 2, PAGE_SIZE, kv_heads, dim, dtype=dtype)
    return out, queries, cache, inputs.tiles[kind], dim**-0.5, Sight(*sight)


def store_kv(dtype, heads, dim):
    inputs, pages = ragged(DECODING, [16])
    keys, values = (columns(16, heads * dim, dtype) for _ in range(2))
    keys[0, :3] = torch.tensor([torch.nan, torch.inf, -torch.inf])
    return noise(pages, 2, PAGE_SIZE, heads, dim, dtype=dtype), keys, values, inputs.slots


def rms_norm(dtype, width, per_row):
    return columns(11, width * per_row, dtype), columns(11, width * per_row, dtype), noise(width), 1e-5


def rotate(dtype, heads, dim, turning):
    return columns(11, heads * dim, dtype), columns(11, turning, dtype), dim


def gate(dtype, width, activation):
    return columns(5, width, dtype), columns(5, width, dtype) * 4, columns(5, width, dtype), activation


def multiply_by_expert(dtype, rows, per_row, outputs, inputs):
    """Of five experts, one gets most choices and one none."""
    experts, order = torch.tensor([3, 3, 0, 3, 4, 3, 2], device=DEVICE).repeat(rows)[: rows * per_row].sort()
    bounds = torch.searchsorted(experts, torch.arange(6, device=DEVICE))
    weights = noise(5, outputs, inputs, dtype=dtype) / inputs**0.5
    return columns(rows * per_row, outputs, dtype), columns(rows, inputs, dtype), weights, order, bounds


def mask_logits(dtype, size):
    masks = torch.randint(-(2**31), 2**31, (2, -(-size // 32)), dtype=torch.int32, device=DEVICE)
    return noise(3, size), noise(3, size), masks, torch.tensor([1, -1, 0], device=DEVICE)


def arrival_times(dtype, count):
    tokens = torch.randint(200_000, (3, count + 5), device=DEVICE)[:, :count]
    return noise(3, count), noise(3, count).relu(), tokens, torch.tensor([0, -1, 2**62 + 12345], device=DEVICE)


ODD = {
    "attend, split": (attend, DECODING, 6, 2, 12, {"buckets": [16], "busy_tiles": 8}),
    "attend, split window": (attend, [(400, 2), (17, 3)], 5, 1, 20, 150, 0, True, {"busy_tiles": 4}),
    "attend, prompts": (attend, PROMPTS, 7, 1, 24, {"kind": -1}),
    "attend, beside prompts": (attend, [*PROMPTS, (400, 1)], 2, 1, 8, {"busy_tiles": 4}),
    "attend, split prompt": (attend, [(600, 20)], 2, 1, 8, {"busy_tiles": 8}),
    "attend, window": (attend, PROMPTS, 2, 2, 6, 19, {"buckets": [96], "kind": -1}),
    "attend, image": (attend, PROMPTS, 2, 1, 6, 9, {"images": [ImageSpan(8, 38, is_mutual=True)], "kind": -1}),
    "attend, both ways": (attend, [(0, 70)], 2, 2, 6, 9, 8, {"images": [ImageSpan(0, 70, is_mutual=True)]}),
    "attend, large tiles": (attend, [(3, 515)], 1, 1, 10, 70, {}),
    "store_kv": (store_kv, 3, 20, {}),
    "rms_norm, rows": (rms_norm, 1100, 1, {}),
    "rms_norm, heads": (rms_norm, 20, 3, {}),
    "rotate": (rotate, 5, 20, 20, {}),
    "rotate, partial": (rotate, 3, 24, 10, {}),
    **{f"gate, {name}": (gate, 100, name, {}) for name in ("gelu_tanh", "sigmoid", "identity")},
    "gate, silu": (gate, 1100, "silu", {}),
    "experts, few rows": (multiply_by_expert, 13, 3, 70, 72, {}),
    "experts, many rows": (multiply_by_expert, 131, 1, 20, 30, {}),
    "mask_logits": (mask_logits, 2077, {}),
    "arrival_times": (arrival_times, 2077, {}),
}
REAL = [
    (attend, DECODING, 32, 8, 128, {"busy_tiles": 66}),
    (attend, PROMPTS, 32, 8, 128, {"kind": -1}),
    (attend, [(9000, 600)], 8, 1, 512, 512, 511, True, {"busy_tiles": 256}),
    (store_kv, 8, 128, {}),
    (rms_norm, 4096, 1, {}),
    (rotate, 40, 128, 128, {}),
    (gate, 14336, "silu", {}),
    (multiply_by_expert, 131, 4, 1024, 512, {}),
    (mask_logits, 128256, {}),
    (arrival_times, 40, {}),
]


def call_of(case, dtype):
    """The kernel's name and its arguments."""
    build, *sizes, options = case
    torch.manual_seed(0)
    return build.__name__, build(dtype, *sizes, **options)


def compile_all(capability):
    """Through Triton's own launch, so each kernel is specialised as on a device, but with a driver that has none."""
    import triton
    from triton.backends.compiler import GPUTarget

    from ferrule.runners.gpu import kernels

    class Driver:
        get_current_device = staticmethod(lambda: capability)
        get_current_stream = staticmethod(lambda device: 0)
        get_current_target = staticmethod(lambda: GPUTarget("cuda", capability, 32))

    def compile_only(function, grid):
        def launch(*arguments, **options):
            compiled = function.warmup(*arguments, grid=grid, **options)
            assert compiled.asm["cubin"] and compiled.metadata.shared <= MOST_SHARED_BYTES
            print(capability, compiled.name, compiled.metadata.shared)

        return launch

    triton.runtime.driver.set_active(Driver())
    triton.JITFunction.__getitem__ = compile_only
    for case in REAL:
        name, arguments = call_of(case, torch.bfloat16)
        getattr(kernels, name)(*arguments)


if __name__ == "__main__":
    for each in sys.argv[1:]:
        compile_all(int(each))

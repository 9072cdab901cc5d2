"""Norms, rotary positions and gated activations. All compute in float32."""

import triton
import triton.language as tl
from torch import Tensor

from ferrule.families.protocol import Activation
from ferrule.runners.gpu.kernels.blocks import BLOCK, blocks_of_runs


def rms_norm(out: Tensor, source: Tensor, weight: Tensor, epsilon: float) -> None:
    """Of each run of as many columns as `weight` has."""
    width = len(weight)
    per_row = out.shape[1] // width
    runs = len(out) * per_row
    grid, together, columns = blocks_of_runs(runs, width)
    sizes = (per_row, width, together, columns)
    warps = 4 if columns < 4096 else 8
    _rms_norm[grid](out, source, weight, out.stride(0), source.stride(0), runs, epsilon, *sizes, num_warps=warps)


@triton.jit(do_not_specialize=["runs"])
def _rms_norm(
    out, source, weight, out_stride, source_stride, runs, epsilon,
    PER_ROW: tl.constexpr, WIDTH: tl.constexpr, RUNS: tl.constexpr, COLUMNS: tl.constexpr,
):  # fmt: skip
    run = tl.program_id(0) * RUNS + tl.arange(0, RUNS)[:, None]
    column = tl.arange(0, COLUMNS)[None, :]
    inside = (run < runs) & (column < WIDTH)
    row, place = (run // PER_ROW).to(tl.int64), run % PER_ROW * WIDTH + column
    values = tl.load(source + row * source_stride + place, inside, 0.0).to(tl.float32)
    scale = tl.rsqrt(tl.sum(values * values, 1) / WIDTH + epsilon)[:, None]
    tl.store(out + row * out_stride + place, values * scale * tl.load(weight + column, column < WIDTH, 0.0), inside)


def rotate(heads: Tensor, angles: Tensor, head_dim: int) -> None:
    per_row, pairs = heads.shape[1] // head_dim, angles.shape[1] // 2
    runs = len(heads) * per_row
    grid, together, columns = blocks_of_runs(runs, pairs)
    _rotate[grid](heads, angles, heads.stride(0), angles.stride(0), runs, per_row, head_dim, pairs, together, columns)


@triton.jit(do_not_specialize=["runs"])
def _rotate(
    heads, angles, heads_stride, angles_stride, runs,
    PER_ROW: tl.constexpr, DIM: tl.constexpr, PAIRS: tl.constexpr, RUNS: tl.constexpr, COLUMNS: tl.constexpr,
):  # fmt: skip
    run = tl.program_id(0) * RUNS + tl.arange(0, RUNS)[:, None]
    pair = tl.arange(0, COLUMNS)[None, :]
    inside = (run < runs) & (pair < PAIRS)
    row = (run // PER_ROW).to(tl.int64)
    own_angles, own = angles + row * angles_stride + pair, heads + row * heads_stride + run % PER_ROW * DIM + pair
    cosine, sine = tl.load(own_angles, inside).to(tl.float32), tl.load(own_angles + PAIRS, inside).to(tl.float32)
    first, second = tl.load(own, inside).to(tl.float32), tl.load(own + PAIRS, inside).to(tl.float32)
    tl.store(own, first * cosine - second * sine, inside)
    tl.store(own + PAIRS, second * cosine + first * sine, inside)


def gate(out: Tensor, gates: Tensor, ups: Tensor, activation: Activation) -> None:
    rows, width = out.shape
    (row_blocks,), together, columns = blocks_of_runs(rows, min(width, BLOCK))
    strides = (out.stride(0), gates.stride(0), ups.stride(0))
    _gate[row_blocks, triton.cdiv(width, columns)](
        out, gates, ups, *strides, rows, activation, width, together, columns
    )


@triton.jit(do_not_specialize=["rows"])
def _gate(
    out, gates, ups, out_stride, gates_stride, ups_stride, rows,
    ACTIVATION: tl.constexpr, WIDTH: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
):  # fmt: skip
    row = (tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None]).to(tl.int64)
    column = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    inside = (row < rows) & (column < WIDTH)
    x = tl.load(gates + row * gates_stride + column, inside).to(tl.float32)
    if ACTIVATION == "silu":
        x = x * tl.sigmoid(x)
    elif ACTIVATION == "gelu_tanh":  # (1 + tanh(y)) / 2 is the sigmoid of 2y
        x = x * tl.sigmoid(1.5957691216057308 * (x + 0.044715 * x * x * x))
    elif ACTIVATION == "sigmoid":
        x = tl.sigmoid(x)
    up = tl.load(ups + row * ups_stride + column, inside).to(tl.float32)
    tl.store(out + row * out_stride + column, x * up, inside)

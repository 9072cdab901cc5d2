"""The experts' products. PyTorch would need the host to know who chose which, and a graph cannot ask."""

import triton
import triton.language as tl
from torch import Tensor

_FEW_ROWS, _MANY_ROWS = 16, 64
_OUTPUTS = _INPUTS = 64


def multiply_by_expert(out: Tensor, source: Tensor, weights: Tensor, order: Tensor, bounds: Tensor) -> None:
    """`out` has a row for each choice of an expert, and `source` one for each choice or each token.

    The choices of expert `e` are `order[bounds[e] : bounds[e + 1]]`, and its matrix is `weights[e]`.
    """
    experts, outputs, inputs = weights.shape
    rows = _FEW_ROWS if len(out) <= _FEW_ROWS * experts else _MANY_ROWS
    grid = (triton.cdiv(outputs, _OUTPUTS), triton.cdiv(len(out), rows * experts), experts)
    _multiply_by_expert[grid](
        out, source, weights, order, bounds, out.stride(0), source.stride(0),
        len(out) // len(source), outputs, inputs, rows, _OUTPUTS, _INPUTS,
    )  # fmt: skip


@triton.jit
def _multiply_by_expert(
    out, source, weights, order, bounds, out_stride, source_stride,
    PER_ROW: tl.constexpr, HEIGHT: tl.constexpr, WIDTH: tl.constexpr,
    ROWS: tl.constexpr, OUTPUTS: tl.constexpr, INPUTS: tl.constexpr,
):  # fmt: skip
    expert = tl.program_id(2)
    start, end = tl.load(bounds + expert).to(tl.int32), tl.load(bounds + expert + 1).to(tl.int32)
    output = tl.program_id(0) * OUTPUTS + tl.arange(0, OUTPUTS)[None, :]
    matrix = weights + (expert.to(tl.int64) * HEIGHT + output) * WIDTH
    for first in range(start + tl.program_id(1) * ROWS, end, tl.num_programs(1) * ROWS):
        place = first + tl.arange(0, ROWS)[:, None]
        choice = tl.load(order + place, place < end, 0)
        own = source + choice // PER_ROW * source_stride
        sums = tl.full([ROWS, OUTPUTS], 0, tl.float32)
        for first_input in range(0, WIDTH, INPUTS):
            column = first_input + tl.arange(0, INPUTS)
            left = tl.load(own + column[None, :], (place < end) & (column < WIDTH)[None, :], 0.0)
            right = tl.load(matrix + column[:, None], (output < HEIGHT) & (column < WIDTH)[:, None], 0.0)
            sums = tl.dot(left, right, sums, input_precision="ieee")
        tl.store(out + choice * out_stride + output, sums, (place < end) & (output < HEIGHT))

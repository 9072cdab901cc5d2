"""The token mask, and the same noise as `csrc/runtime/sampling.cpp` makes."""

import triton
import triton.language as tl
from torch import Tensor

_TOKENS = 2048


def mask_logits(out: Tensor, logits: Tensor, masks: Tensor, mask_rows: Tensor) -> None:
    """`masks` has a bit for each token, in int32. `mask_rows` names each row's, or is negative to allow all."""
    rows, size = out.shape
    _mask_logits[rows, triton.cdiv(size, _TOKENS)](out, logits, masks, mask_rows, size, masks.shape[1], _TOKENS)


@triton.jit
def _mask_logits(out, logits, masks, mask_rows, SIZE: tl.constexpr, WORDS: tl.constexpr, TOKENS: tl.constexpr):
    token = tl.program_id(1) * TOKENS + tl.arange(0, TOKENS)
    place = tl.program_id(0).to(tl.int64) * SIZE + token
    mask_row = tl.load(mask_rows + tl.program_id(0))
    index = mask_row * WORDS + token // 32
    word = tl.load(masks + index, (token < SIZE) & (index >= 0), -1)
    values = tl.load(logits + place, token < SIZE)
    tl.store(out + place, tl.where(((word >> (token % 32)) & 1) != 0, values, float("-inf")), token < SIZE)


def arrival_times(out: Tensor, weights: Tensor, tokens: Tensor, keys: Tensor) -> None:
    """Each token waits for an exponential time at the rate of its weight. Its noise is a hash of its row's key."""
    rows, count = out.shape
    _arrival_times[rows, triton.cdiv(count, _TOKENS)](out, weights, tokens, keys, count, tokens.stride(0), _TOKENS)


@triton.jit
def _scramble(x):
    x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9
    x = (x ^ (x >> 27)) * 0x94D049BB133111EB
    return x ^ (x >> 31)


@triton.jit(do_not_specialize=["count", "tokens_stride"])
def _arrival_times(out, weights, tokens, keys, count, tokens_stride, TOKENS: tl.constexpr):
    row, column = tl.program_id(0).to(tl.int64), tl.program_id(1) * TOKENS + tl.arange(0, TOKENS)
    inside = column < count
    key = _scramble(tl.load(keys + row + 0 * column).to(tl.uint64, bitcast=True))
    token = tl.load(tokens + row * tokens_stride + column, inside, 0)
    bits = _scramble(key + (token + 1).to(tl.uint64, bitcast=True) * 0x9E3779B97F4A7C15) >> 11
    wait = -tl.log(1 - bits.to(tl.float64) / 9007199254740992).to(tl.float32)
    weight = tl.load(weights + row * count + column, inside, 0.0)
    tl.store(out + row * count + column, tl.where(weight > 0, wait / tl.maximum(weight, 1e-30), float("inf")), inside)

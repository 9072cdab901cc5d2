"""GGUF's block types on random bytes, so that every code and scale occurs, against the `gguf` package."""

import gguf
import numpy as np
import pytest

from ferrule import _native
from ferrule._native import Dtype
from ferrule.model.tensors.source import BLOCK_DTYPES
from ferrule.runners.cpu.formats import FORMATS
from tests.kernels.twins import KERNELS, Bench, pack_stored

pytestmark = pytest.mark.parametrize("name", BLOCK_DTYPES)

OUTPUTS, INPUTS = 75, 512
# Where a block keeps its float16 numbers, if not in its first two bytes alone.
HALVES = {"q4_1": (0, 2), "q5_1": (0, 2), "q4_k": (0, 2), "q5_k": (0, 2), "q6_k": (208,)}
HALVES |= {"q3_k": (108,), "q2_k": (80, 82), "mxfp4": ()}


def random_blocks(name, outputs=OUTPUTS, filler=None):
    """The stored bytes as [output, block, byte]."""
    rng = np.random.default_rng(0)
    span, size = gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[name.upper()]]
    raw = rng.integers(0, 256, (outputs, INPUTS // span, size), np.uint8)
    if filler is not None:
        raw[:] = filler
    for start in HALVES.get(name, (0,)):
        raw[..., start : start + 2] = rng.normal(0, 0.01, (*raw.shape[:2], 1)).astype(np.float16).view(np.uint8)
    if name == "mxfp4":
        raw[..., 0] = rng.integers(115, 125, raw.shape[:2])
    return raw


def dequantized(name, raw):
    return gguf.dequantize(raw.reshape(len(raw), -1), gguf.GGMLQuantizationType[name.upper()])


def packed(processor, name, raw):
    return pack_stored(processor, raw.reshape(len(raw), -1), Dtype[name], Dtype[name], (len(raw), INPUTS))


def multiply(kernel, name, raw, rows, threads=1):
    processor = _native.Processor(kernel, threads)
    out = np.full((len(rows), len(raw)), np.nan, np.float32)
    processor.multiply(packed(processor, name, raw), rows, out)
    return out


def assert_like_the_twin(kernel, name, raw, rows):
    weights = dequantized(name, raw)
    expected = FORMATS[name].rounded_inputs(rows).astype(float) @ weights.T
    assert (np.abs(multiply(kernel, name, raw, rows) - expected) <= 2e-6 * (np.abs(rows) @ np.abs(weights).T)).all()


@pytest.mark.parametrize("kernel", KERNELS)
def test_an_embedding_has_exactly_the_stored_values(kernel, name):
    raw, bench = random_blocks(name), Bench(kernel, np.zeros((OUTPUTS, INPUTS), np.float32))
    bench.program.embed(packed(_native.Processor(kernel, 1), name, raw), bench.source)
    assert np.array_equal(bench.run(bench.source), dequantized(name, raw))


@pytest.mark.parametrize("kernel", KERNELS)
def test_a_product_is_the_twins_and_has_the_same_bits_in_any_batch(kernel, name):
    raw, rows = random_blocks(name), np.random.default_rng(1).standard_normal((100, INPUTS), np.float32)
    assert_like_the_twin(kernel, name, raw, rows)
    together = multiply(kernel, name, raw, rows, threads=3)
    for count in (*range(1, 10), 15, 17, 33):
        assert np.array_equal(multiply(kernel, name, raw, rows[-count:]), together[-count:])


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("filler", [0, 0x7F, 0x80, 0xFF])
def test_extreme_codes_and_inputs_do_not_overflow(kernel, name, filler):
    assert_like_the_twin(
        kernel, name, random_blocks(name, 3, filler), np.float32([[1e6], [-1e6], [0]]).repeat(INPUTS, 1)
    )


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_an_input_that_is_not_finite_spoils_its_own_row_alone(kernel, name, bad):
    rows = np.ones((3, INPUTS), np.float32)
    rows[1, 70] = bad
    assert np.isfinite(multiply(kernel, name, random_blocks(name, 3), rows)).tolist() == [
        [row != 1] * 3 for row in range(3)
    ]


def test_packing_notices_a_scale_that_is_not_finite(name):
    out = np.zeros(_native.packed_bytes(OUTPUTS, INPUTS, Dtype[name]), np.uint8)
    spoilt = {start: np.float16([np.inf]).view(np.uint8) for start in HALVES.get(name, (0,))} or {0: [255]}
    for start, scale in spoilt.items():
        raw = random_blocks(name)
        raw[-1, -1, start : start + len(scale)] = scale
        assert not _native.Processor(KERNELS[0], 1).pack(raw.reshape(OUTPUTS, -1), Dtype[name], Dtype[name], out)


def test_packed_weights_are_about_their_stored_size(name):
    room = {"q3_k": 1.04, "mxfp4": 1.06}.get(name, 1.03)
    assert _native.packed_bytes(64, INPUTS, Dtype[name]) <= room * random_blocks(name, 64).size

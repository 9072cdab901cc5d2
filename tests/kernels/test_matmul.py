import numpy as np
import pytest

from ferrule import _native
from ferrule._native import Dtype
from ferrule.model.tensors.source import FLOAT_DTYPES
from ferrule.runners.cpu.formats import FORMATS
from tests.kernels.twins import EIGHT_BITS, KERNELS, pack

FROM_FLOATS = [each.dtype for each in FORMATS.values() if each.sources[0] in FLOAT_DTYPES]
SHAPES = [
    (1, 1, 1),
    (1, 150, 70),
    (3, 90, 65),
    (2, 17, 63),
    (5, 33, 65),
    (7, 16, 130),
    (13, 50, 64),
    (19, 3, 200),
    (97, 35, 129),
    (200, 20, 70),
]


def multiply(kernel, weights, rows, dtype, threads=2, mask=None):
    processor = _native.Processor(kernel, threads)
    out = np.full((len(rows), len(weights)), np.nan, np.float32)
    processor.multiply(pack(processor, weights, dtype), rows, out, mask)
    return out


def operands(rows, outputs, inputs):
    rng = np.random.default_rng(rows)
    weights = rng.integers(-128, 128, (outputs, inputs)).astype(np.float32) / 64  # exact in every stored type
    return weights, rng.standard_normal((rows, inputs), np.float32)


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("dtype", FROM_FLOATS)
def test_matches_numpy_and_the_portable_twin(kernel, shape, dtype):
    weights, rows = operands(*shape)
    result = multiply(kernel, weights, rows, dtype)
    stored, inputs = FORMATS[dtype.name].rounded(weights), FORMATS[dtype.name].rounded_inputs(rows)
    rounding = 1e-5 * (np.abs(rows) @ np.abs(stored).T) + 1e-7
    assert (np.abs(result - inputs.astype(float) @ stored.T) <= rounding).all()
    assert (np.abs(result - multiply("portable", weights, rows, dtype)) <= rounding).all()


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("dtype", [*EIGHT_BITS, Dtype.bfloat16])
def test_a_row_has_the_same_bits_in_any_batch_on_any_threads(kernel, dtype):
    weights, rows = operands(120, 70, 200)
    together = multiply(kernel, weights, rows, dtype, threads=3)
    for count in (*range(1, 26), 97):
        assert np.array_equal(multiply(kernel, weights, rows[-count:], dtype, threads=1), together[-count:])


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("count", [1, 40])
@pytest.mark.parametrize("dtype", EIGHT_BITS)
def test_extreme_inputs_do_not_overflow(kernel, count, dtype):
    weights = np.repeat(np.float32([[127], [-127]]), 256, 1)
    rows = np.repeat(np.float32([[1e6], [-1e6], [0]]), 256, 1).repeat(count, 0)
    assert np.allclose(multiply(kernel, weights, rows, dtype), rows @ weights.T, rtol=1e-4)


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("size", [1, 1e-4, 2e-5, 9e-6])  # the smaller have subnormal scales
def test_bounded_sums_fit_16_bits_when_rows_and_weights_point_the_same_way(kernel, size):
    """The worst case for each bound: after the turn, they are equal or opposite, and flat, sparse or random."""
    rng = np.random.default_rng(0)
    signs = np.where(rng.random((300, 64)) < rng.random((300, 1)), 1, -1)
    kept = rng.random((300, 64)) < rng.choice([0.05, 0.3, 2], (300, 1))
    turned = signs * kept * (1 + rng.choice([0, 0.01, 1], (300, 1)) * rng.random((300, 64)))
    hadamard = np.float32([[(-1) ** (i & j).bit_count() for i in range(64)] for j in range(64)]) / 8
    rows = np.float32(np.vstack([turned, -turned]) @ hadamard)
    weights = rows * np.float32(size)
    result, exact = (multiply(each, weights, rows, Dtype.int8_bounded) for each in (kernel, "portable"))
    assert np.allclose(result, exact, rtol=1e-5, atol=1e-5 * size)


def test_rotation_keeps_an_outlier_from_drowning_its_group():
    weights, rows = operands(8, 64, 256)
    rows[:, ::64], weights[:, ::64] = 100, 0
    plain = FORMATS["q8_0"].rounded_inputs(rows) @ weights.T
    rotated = FORMATS["int8_rotated"].rounded_inputs(rows) @ weights.T
    assert np.std(rotated - rows @ weights.T) < np.std(plain - rows @ weights.T) / 3


def test_a_mask_computes_its_panels_alone_and_exactly():
    weights, rows = operands(1, 100, 64)
    mask = np.uint32([0, 1 << 20, 0, 1 << 3])  # ids 52 and 99
    some, whole = (multiply(KERNELS[0], weights, rows, Dtype.int8, mask=each)[0] for each in (mask, None))
    computed = [*range(48, 64), *range(96, 100)]
    assert np.flatnonzero(~np.isnan(some)).tolist() == computed
    assert np.array_equal(some[computed], whole[computed])


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("stored", ["float16", "float32"])
@pytest.mark.parametrize("dtype", EIGHT_BITS)
def test_packing_notices_weights_that_are_not_finite(kernel, bad, stored, dtype):
    weights = np.ones((20, 70), stored)
    weights[19, 69] = bad
    out = np.zeros(_native.packed_bytes(20, 70, dtype), np.uint8)
    assert not _native.Processor(kernel, 1).pack(weights.view(np.uint8), Dtype[stored], dtype, out)


def test_many_short_jobs_on_more_threads_than_cores():
    weights, rows = operands(9, 200, 64)
    processor = _native.Processor(KERNELS[0], 7)
    matrix, expected = pack(processor, weights, Dtype.int8), multiply(KERNELS[0], weights, rows, Dtype.int8, 1)
    for _ in range(2000):
        out = np.zeros_like(expected)
        processor.multiply(matrix, rows, out)
        assert np.array_equal(out, expected)

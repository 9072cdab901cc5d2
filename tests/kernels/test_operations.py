import math
from itertools import pairwise

import numpy as np
import pytest

from ferrule._native import Dtype, KvDtype, Processor
from tests.kernels.twins import KERNELS, Bench, attention, pack

pytestmark = pytest.mark.parametrize("kernel", KERNELS)


def noise(*shape):
    return np.random.default_rng(sum(shape)).standard_normal(shape, np.float32)


@pytest.mark.parametrize("width", [1, 15, 16, 77])
def test_rms_norm(kernel, width):
    rows, weight = noise(9, 3 * width), noise(width)
    bench = Bench(kernel, rows)
    bench.program.rms_norm(bench.source, weight, 1e-5, bench.source)
    heads = rows.reshape(9, 3, width)
    expected = heads / np.sqrt((heads**2).mean(-1, keepdims=True) + 1e-5) * weight
    np.testing.assert_allclose(bench.run(bench.source), expected.reshape(9, -1), rtol=1e-5)


@pytest.mark.parametrize("width", [1, 17, 48])
@pytest.mark.parametrize("scale", [1, 100])
def test_swiglu(kernel, width, scale):
    rows = noise(9, 2 * width) * scale
    bench = Bench(kernel, rows)
    gate = bench.source.part(0, width)
    bench.program.swiglu(gate, bench.source.part(width, width), gate)
    expected = rows[:, :width] / (1 + np.exp(-rows[:, :width].astype(float))) * rows[:, width:]
    np.testing.assert_allclose(bench.run(gate), expected, rtol=1e-5, atol=1e-20)


@pytest.mark.parametrize("width", [1, 15, 16, 77])
@pytest.mark.parametrize("offset", [0, 100])
def test_layer_norm(kernel, width, offset):
    rows, (weight, bias) = noise(9, width) + offset, noise(2, width)
    bench = Bench(kernel, rows)
    bench.program.layer_norm(bench.source, weight, bias, 1e-5, bench.source)
    centered = rows - rows.mean(-1, float, keepdims=True)
    expected = centered / np.sqrt((centered**2).mean(-1, keepdims=True) + 1e-5) * weight + bias
    np.testing.assert_allclose(bench.run(bench.source), expected, atol=1e-4)


@pytest.mark.parametrize(("name", "twin"), [("gelu", lambda x: x * math.erfc(-x / 2**0.5) / 2), ("tanh", math.tanh)])
@pytest.mark.parametrize("scale", [0, 0.01, 2, 1000])
def test_an_activation_touches_only_its_columns(kernel, name, twin, scale):
    rows = noise(40, 50) * scale
    bench = Bench(kernel, rows)
    getattr(bench.program, name)(bench.source.part(3, 37))
    rows[:, 3:40] = np.vectorize(twin)(rows[:, 3:40].astype(float))
    np.testing.assert_allclose(bench.run(bench.source), rows, rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("name", ["gelu", "tanh"])
def test_an_activation_does_not_hide_a_nan(kernel, name):
    bench = Bench(kernel, noise(2, 5))
    bench.program.scale(bench.source, math.nan)
    getattr(bench.program, name)(bench.source)
    assert np.isnan(bench.run(bench.source)).all()


def test_rows_are_added_by_lookup(kernel):
    rows, table, out = noise(3, 19), noise(5, 19), np.empty((3, 19), np.float32)
    bench = Bench(kernel, rows)
    bench.program.add_rows(table, 1, bench.source)
    step = (range(3), range(3), [0] * 3, [0], range(3), bench.source, out)
    bench.program.run(*step, lookups=[[9, 9, 9], [4, 0, 4]])
    assert np.array_equal(out, rows + table[[4, 0, 4]])
    for wrong, why in [([], "missing"), ([[0]] * 2, "differ"), ([[0, 5, 0]] * 2, "row"), ([[0, -1, 0]] * 2, "row")]:
        with pytest.raises(ValueError, match=why):
            bench.program.run(*step, lookups=wrong)


@pytest.mark.parametrize("half", [1, 9, 32, 40])
def test_rotary(kernel, half):
    rows, frequencies = noise(50, 6 * half), np.abs(noise(half))
    bench = Bench(kernel, rows)
    angles = bench.program.buffer(2 * half)
    bench.program.angles(frequencies, angles)
    bench.program.rotate(bench.source, angles, angles.width)
    heads = rows.reshape(50, 3, 2, half)
    turned = (heads[:, :, 0] + 1j * heads[:, :, 1]) * np.exp(1j * np.arange(50)[:, None, None] * frequencies)
    expected = np.stack([turned.real, turned.imag], 2).reshape(50, -1)
    np.testing.assert_allclose(bench.run(bench.source), expected, atol=5e-5)


def test_scale_touches_only_its_columns(kernel):
    rows = noise(9, 40)
    bench = Bench(kernel, rows)
    bench.program.scale(bench.source.part(3, 19), 12)
    rows[:, 3:22] *= 12
    assert np.array_equal(bench.run(bench.source), rows)


def test_a_matmul_scales_its_product_and_bias_but_not_what_it_adds_to(kernel):
    rows, weights, bias = noise(9, 50), noise(20, 30), noise(20)
    bench = Bench(kernel, rows)
    matrix, out = pack(Processor(kernel, 1), weights, Dtype.float32), bench.source.part(30, 20)
    bench.program.matmul(bench.source.part(0, 30), matrix, bias, out, accumulate=True, scale=0.3)
    np.testing.assert_allclose(bench.run(out), rows[:, 30:] + 0.3 * (rows[:, :30] @ weights.T + bias), atol=1e-5)


ATTENTION_ERROR = {KvDtype.float16: 1e-5, KvDtype.float32: 1e-5, KvDtype.k16v8: 0.025}


def stored(values, kv):
    return values.astype(np.float16) if kv == KvDtype.float16 else values


def attending(kernel, rows, kv_heads, dim, window, kv, threads=2, scale=None, causal=True):
    bench, kv_width = Bench(kernel, rows, kv_heads, dim, kv, threads), kv_heads * dim
    out = bench.program.buffer(rows.shape[1] - 2 * kv_width)
    bench.program.store_kv(bench.source.part(0, kv_width), bench.source.part(kv_width, kv_width), 1)
    bench.program.attend(bench.source.part(2 * kv_width, out.width), 1, window, out, scale, causal)
    return bench, out


@pytest.mark.parametrize(("kv_heads", "group", "dim"), [(1, 1, 2), (2, 3, 64), (3, 7, 24), (1, 13, 80)])
@pytest.mark.parametrize("window", [0, 1, 21])
@pytest.mark.parametrize("kv", KvDtype)
def test_attention_matches_its_twin_in_any_chunks(kernel, kv_heads, group, dim, window, kv):
    rows = noise(83, kv_heads * (group + 2) * dim)
    bench, out = attending(kernel, rows, kv_heads, dim, window, kv)
    whole = bench.run(out)
    keys, values, queries = np.split(rows.reshape(83, -1, dim), [kv_heads, 2 * kv_heads], 1)
    expected = attention(queries, stored(keys, kv), stored(values, kv), window)
    np.testing.assert_allclose(whole, expected.reshape(83, -1), atol=ATTENTION_ERROR[kv])

    bench, out = attending(kernel, rows, kv_heads, dim, window, kv, threads=1)
    cuts = [0, 1, 2, 15, 16, 17, 50, 82, 83]
    assert np.array_equal(np.concatenate([bench.run(out, a, b) for a, b in pairwise(cuts)]), whole)


@pytest.mark.parametrize(("kv_heads", "group", "dim"), [(1, 1, 2), (3, 1, 32), (2, 3, 24)])
@pytest.mark.parametrize("kv", KvDtype)
@pytest.mark.parametrize("window", [0, 1, 7])
def test_attention_without_a_mask_sees_its_own_text_both_ways_and_no_other(kernel, kv_heads, group, dim, kv, window):
    rows, texts = noise(83, kv_heads * (group + 2) * dim), list(pairwise([0, 1, 17, 50, 83]))
    bench, out = attending(kernel, rows, kv_heads, dim, window, kv, causal=False)
    positions = [position for start, stop in texts for position in range(stop - start)]
    tables = [3 * index for index, (start, stop) in enumerate(texts) for _ in range(start, stop)]
    together = np.empty((83, out.width), np.float32)
    bench.program.run(range(83), positions, tables, range(12), range(83), out, together)
    for start, stop in texts:
        own = rows[start:stop]
        keys, values, queries = np.split(own.reshape(len(own), -1, dim), [kv_heads, 2 * kv_heads], 1)
        expected = attention(queries, stored(keys, kv), stored(values, kv), window, causal=False)
        np.testing.assert_allclose(together[start:stop], expected.reshape(len(own), -1), atol=ATTENTION_ERROR[kv])
        alone, alone_out = attending(kernel, own, kv_heads, dim, window, kv, threads=1, causal=False)
        assert np.array_equal(alone.run(alone_out), together[start:stop])


@pytest.mark.parametrize("spread", [1e-6, 1, 3000])
def test_attention_in_integers_bears_outliers_in_keys_and_values_of_any_size(kernel, spread):
    keys, values, queries = noise(3, 90, 1, 64)
    keys[:, :, 5] = 200  # as the bias of Qwen2's keys does
    queries[:, :, 5] += 20
    values *= spread * np.exp(noise(90, 1, 1) / 2)
    values[0] = 0  # the first token often draws weight, and adds nothing
    bench, out = attending(kernel, np.concatenate([keys, values, queries], 1).reshape(90, -1), 1, 64, 0, KvDtype.k16v8)
    expected = attention(queries, keys, values, 0)[:, 0]
    assert np.linalg.norm(bench.run(out) - expected) < 0.02 * np.linalg.norm(expected)


def test_attention_with_a_scale_of_its_own(kernel):
    rows = noise(20, 48)
    bench, out = attending(kernel, rows, 1, 16, 0, KvDtype.float32, scale=0.1)
    keys, values, queries = np.split(rows.reshape(20, 3, 16), 3, 1)
    np.testing.assert_allclose(bench.run(out), attention(queries * 0.1 * 16**0.5, keys, values, 0)[:, 0], atol=1e-5)


@pytest.mark.parametrize("kv", KvDtype)
def test_what_a_page_held_before_cannot_leak(kernel, kv):
    rows = noise(16, 48)
    rows[8:] = 1e6  # beyond float16
    used, used_out = attending(kernel, rows, 1, 16, 0, kv)
    clean, clean_out = attending(kernel, rows, 1, 16, 0, kv)
    used.run(used_out)
    assert np.array_equal(used.run(used_out, 0, 8), clean.run(clean_out, 0, 8))


@pytest.mark.parametrize(
    ("tokens", "positions", "pages", "outputs", "why"),
    [
        ([4], [0], [0], [0], "no such token"),
        ([0], [16], [0], [0], "no page"),
        ([0], [0], [16], [0], "no such page"),
        ([0], [0], [0], [1], "outputs"),
        ([0, 0], [1, 0], [0], [0], "ascend"),
    ],
)
def test_a_wrong_batch_is_an_error_not_a_crash(kernel, tokens, positions, pages, outputs, why):
    bench = Bench(kernel, noise(4, 4))
    with pytest.raises(ValueError, match=why):
        bench.program.run(tokens, positions, [0] * len(tokens), pages, outputs, bench.source, noise(1, 4))

"""Each Triton kernel against its twin: on a GPU if there is one, and otherwise under Triton's interpreter."""

import os
import subprocess
import sys

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from ferrule.core import machine
from ferrule.runners.gpu import kernels, twins
from ferrule.runners.gpu.graphs import BUCKETS
from ferrule.runners.gpu.plan import Inputs, plan_step
from ferrule.runners.protocol import PAGE_SIZE, Chunk
from tests.runners.gpu import kernel_cases
from tests.runners.gpu.kernel_cases import DEVICE, ODD, call_of

TOLERANCE = {torch.float32: 2e-5, torch.float16: 4e-3}
if DEVICE == "cuda":  # the interpreter has no bfloat16
    TOLERANCE[torch.bfloat16] = 3e-2


@pytest.mark.filterwarnings("ignore:overflow encountered in exp")
@pytest.mark.parametrize("dtype", TOLERANCE, ids=str)
@pytest.mark.parametrize("case", ODD)
def test_a_kernel_equals_its_twin_and_writes_nothing_else(case, dtype):
    buffers = []
    for module in (kernels, twins):
        name, arguments = call_of(ODD[case], dtype)
        getattr(module, name)(*arguments)
        buffers.append(arguments[0] if arguments[0]._base is None else arguments[0]._base)
    torch.testing.assert_close(*buffers, atol=TOLERANCE[dtype], rtol=TOLERANCE[dtype])


def test_a_wider_cache_is_read_in_the_type_of_the_queries():
    """With queries as large as Qwen's, a twin that read it in full would fail a sound kernel at launch."""
    _, (_, queries, cache, *rest) = call_of(ODD["attend, prompts"], torch.float32)
    outs = torch.zeros((2, *queries.shape), dtype=torch.float16, device=DEVICE)
    for module, out in zip((kernels, twins), outs, strict=True):
        module.attend(out, queries.half() * 200, cache, *rest)
    torch.testing.assert_close(*outs, atol=4e-3, rtol=4e-3)


def test_pages_beyond_32_bit_offsets_are_written_and_read():
    """Of the cache's 4 GB, only the last page is touched."""
    heads, dim, page = 2, 16, 2**31 // (2 * PAGE_SIZE * 2 * 16) + 1
    if DEVICE == "cuda":
        room = torch.empty((page + 1) * 2 * PAGE_SIZE * heads * dim, dtype=torch.float16, device=DEVICE)
    else:
        room = torch.from_numpy(machine.reserve((page + 1) * 2 * PAGE_SIZE * heads * dim * 2)).view(torch.float16)
    cache, plan = room.view(-1, 2, PAGE_SIZE, heads, dim), plan_step([Chunk([0] * 3, 0, [page], [])])
    inputs = Inputs.of(torch.from_numpy(plan.numbers).to(DEVICE), plan.shape)
    queries, keys, values, found, expected = kernel_cases.noise(5, 3, heads * dim, dtype=torch.float16)
    kernels.store_kv(cache, keys, values, inputs.slots)
    assert torch.equal(cache[page, 1, :3].flatten(1), values)
    for module, out in ((kernels, found), (twins, expected)):
        module.attend(out, queries, cache, inputs.tiles[0], 0.25, twins.Sight())
    torch.testing.assert_close(found, expected, atol=4e-3, rtol=4e-3)


def test_rows_that_decode_have_short_tiles_and_only_long_keys_are_split():
    chunks = [Chunk([0], start, [0] * 1300, []) for start in [*[200] * 100, 20_000]] + [
        Chunk([0] * 300, 0, [0] * 19, [])
    ]
    plan = plan_step(chunks, [512], busy_tiles=66)
    short, long = Inputs.of(torch.from_numpy(plan.numbers), plan.shape).tiles
    assert (short.room.tile_rows, long.room.tile_rows) == (4, 16)
    assert short.spans[short.spans[:, 6] > 1, 2].tolist() == [20_000] * 16 and not (long.spans[:, 6] > 1).any()


@given(st.lists(st.tuples(st.integers(0, 5000), st.integers(1, 40)), min_size=1, max_size=12), st.integers(2, 256))
def test_a_buckets_tiles_cover_each_row_once_within_one_shape(spans, busy_tiles):
    plan = plan_step([Chunk([0] * rows, start, [0] * 320, []) for start, rows in spans], BUCKETS, busy_tiles)
    assert plan.shape == plan_step([Chunk([0], 0, [0], [])], [plan.shape.rows], busy_tiles).shape
    covered = []
    for tiles in Inputs.of(torch.from_numpy(plan.numbers), plan.shape).tiles:
        assert not (tiles.spans[tiles.room.parts :, 6] > 1).any()
        covered += [
            row
            for first, count, *_, split, _, _ in tiles.spans.tolist()
            for row in range(first, first + count)
            if not split
        ]
    assert sorted(covered) == list(range(plan.shape.rows))


def test_every_kernel_has_cases():
    for cases in (ODD.values(), kernel_cases.REAL):
        assert {case[0].__name__ for case in cases} == set(kernels.__all__)


@pytest.mark.full
def test_the_kernels_compile_for_ampere_and_hopper(tmp_path):
    environment = os.environ | {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    command = [sys.executable, kernel_cases.__file__, "80", "90"]
    result = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stderr
    compiled = {tuple(line.split()[:2]) for line in result.stdout.splitlines()}
    assert compiled == {(target, f"_{name}") for target in ("80", "90") for name in (*kernels.__all__, "join")}

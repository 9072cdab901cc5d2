"""Each Triton kernel against its twin: on a GPU if there is one, and otherwise under Triton's interpreter."""

import os
import subprocess
import sys

import pytest
import torch

from ferrule.core import machine
from ferrule.runners.gpu import kernels, twins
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
    outs = torch.empty((2, *queries.shape), dtype=torch.float16, device=DEVICE)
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
    inputs = Inputs.of(torch.from_numpy(plan.numbers).to(DEVICE), plan.shape, 1)
    queries, keys, values, found, expected = kernel_cases.noise(5, 3, heads * dim, dtype=torch.float16)
    kernels.store_kv(cache, keys, values, inputs.slots)
    assert torch.equal(cache[page, 1, :3].flatten(1), values)
    for module, out in ((kernels, found), (twins, expected)):
        module.attend(out, queries, cache, inputs.tiles, 0.25, 0, 0)
    torch.testing.assert_close(found, expected, atol=4e-3, rtol=4e-3)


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

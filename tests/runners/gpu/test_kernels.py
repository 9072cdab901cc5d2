"""Each Triton kernel against its twin: on a GPU if there is one, and otherwise under Triton's interpreter."""

import os
import subprocess
import sys

import pytest
import torch

from ferrule.runners.gpu import kernels, twins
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

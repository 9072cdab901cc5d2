import os
import re
import subprocess
import sys
from contextlib import nullcontext

import pytest

from benchmarks import gpu
from benchmarks.gpu_limits import Limits


@pytest.mark.full
def test_the_small_mode_checks_parity_and_reports_five_workloads(pytestconfig, tmp_path):
    command, environment = [sys.executable, "-m", "benchmarks.gpu", "--small"], os.environ | {"OMP_NUM_THREADS": "1"}
    environment |= {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path)}
    result = subprocess.run(command, cwd=pytestconfig.rootpath, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert result.stdout.count("Parity: logprobs are within") == 3 and "Encoder: " in result.stdout
    assert len(re.findall(r"^\| `\w+`, .*\*\*[\d.]+x\*\*", result.stdout, re.MULTILINE)) == 5
    assert result.stderr.count("Serving on") == 4  # so a warning of a fallback is seen too


def test_a_rival_that_fails_is_left_out(monkeypatch, capsys, tmp_path):
    monkeypatch.setattr(gpu, "server_commands", lambda *_: {"vLLM": [sys.executable, "-c", "exit('no kernel')"]})
    assert gpu.race(tmp_path, gpu.SHAPES["small"], "cpu", "float32", gpu.SMALL, 1) == {}
    assert re.search("vLLM is left out: .*stopped:\nno kernel", capsys.readouterr().out)


@pytest.mark.parametrize("gap", [0.01, float("nan")])
def test_no_speed_is_measured_without_parity(monkeypatch, tmp_path, gap):
    monkeypatch.setattr(gpu, "running", lambda *_, **__: nullcontext((None, None)))
    monkeypatch.setattr(gpu, "parity", lambda *_: gap)
    with pytest.raises(SystemExit, match="differs from Transformers"):
        gpu.race(tmp_path, gpu.SHAPES["small"], "cpu", "float32", gpu.SMALL, 1)


def test_shares_of_the_limits_for_the_8b_shape():
    """A step reads 15 GB of weights, and a prompt's token takes 14 billion operations."""
    limits, rates = Limits(3e12, 700e12, 2), {"decode1": 140, "decode16": 1600, "prefill": 27600, "extract1": 9}
    shares = [limits.share(workload, rate, gpu.SHAPES["8B"]) for workload, rate in rates.items()]
    assert shares == ["70% of bandwidth", "50% of bandwidth", "55% of arithmetic", ""]

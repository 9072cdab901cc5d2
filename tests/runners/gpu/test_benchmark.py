import os
import re
import subprocess
import sys

import pytest

from benchmarks import gpu


@pytest.mark.full
def test_the_small_mode_checks_parity_and_reports_five_workloads(pytestconfig):
    command, environment = [sys.executable, "-m", "benchmarks.gpu", "--small"], os.environ | {"OMP_NUM_THREADS": "1"}
    result = subprocess.run(command, cwd=pytestconfig.rootpath, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert "Parity: logprobs are within" in result.stdout
    assert len(re.findall(r"^\| `\w+`, .*\*\*[\d.]+x\*\*", result.stdout, re.MULTILINE)) == 5
    assert result.stderr.count("Serving on") == 2  # so a warning of a fallback is seen too


def test_a_rival_that_fails_is_left_out(monkeypatch, capsys, tmp_path):
    monkeypatch.setattr(gpu, "server_commands", lambda *_: {"vLLM": [sys.executable, "-c", "exit('no kernel')"]})
    assert gpu.race(tmp_path, gpu.SHAPES["small"], "cpu", "float32", gpu.SMALL, 1) == {}
    assert re.search("vLLM is left out: .*stopped:\nno kernel", capsys.readouterr().out)

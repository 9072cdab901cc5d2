import os
import re
import subprocess
import sys

import pytest


@pytest.mark.full
def test_the_small_mode_checks_parity_and_reports_five_workloads(pytestconfig):
    command, environment = [sys.executable, "-m", "benchmarks.gpu", "--small"], os.environ | {"OMP_NUM_THREADS": "1"}
    result = subprocess.run(command, cwd=pytestconfig.rootpath, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert "Parity: logprobs are within" in result.stdout
    assert len(re.findall(r"^\| `\w+`, .*\*\*[\d.]+x\*\*", result.stdout, re.MULTILINE)) == 5

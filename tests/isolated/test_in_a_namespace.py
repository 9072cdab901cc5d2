"""Runs each `check_` file with only loopback, since Dynamo's publishers bind every interface, and its own mounts."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from ferrule.core.settings import DEFAULT_MODEL
from ferrule.model.checkpoint import Checkpoint
from tests.support import EMBEDDER, SMALL

DOCS_MODELS = [
    SMALL,
    DEFAULT_MODEL,
    EMBEDDER,
    "HuggingFaceTB/SmolVLM-256M-Instruct",
    "openai/whisper-tiny",
]
UNSHARE = ["unshare", "--net", "--mount", *(["--map-root-user"] if os.geteuid() else [])]


def can_isolate():
    return shutil.which("unshare") and shutil.which("ip") and not subprocess.run([*UNSHARE, "true"]).returncode


@pytest.mark.parametrize("name", sorted(path.name for path in Path(__file__).parent.glob("check_*.py")))
def test_in_a_namespace(name):
    if not can_isolate() and not os.environ.get("CI"):
        pytest.skip("needs unshare, ip, and the right to make a network namespace")
    for model in DOCS_MODELS if name == "check_docs.py" else [SMALL, EMBEDDER]:  # while there is a network
        (checkpoint := Checkpoint(model)).weight_files()
        checkpoint.complete(with_code=False)
    checks = [sys.executable, "-m", "pytest", "-q", "--tb=short", str(Path(__file__).with_name(name))]
    command = [*UNSHARE, "sh", "-c", 'ip link set lo up && exec "$@"', "-", *checks]
    done = subprocess.run(command, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stdout[-8000:] + done.stderr[-2000:]

"""The cache is read without the hub's client, so this holds the two to one layout."""

import os
import subprocess
import sys

from tests.model.mock_hub import REPO, MockHub

COMPARE = """
import sys
from pathlib import Path
import huggingface_hub
from ferrule.model import hub_cache

repo = sys.argv[1]
assert hub_cache.snapshot(repo, None) is None
folder = Path(huggingface_hub.snapshot_download(repo, allow_patterns=["a.json"]))
assert hub_cache.snapshot(repo, None) == hub_cache.snapshot(repo, folder.name) == folder.resolve()
assert sorted(hub_cache.listing(repo, folder.name)) == ["a.json", "b.json"]
assert [hub_cache.is_known_absent(repo, folder.name, name) for name in ("b.json", "c.json")] == [False, True]
"""


def test_it_finds_what_the_client_has_stored(tmp_path):
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
    with MockHub() as hub:
        hub.publish({"a.json": b"{}", "b.json": b"[]"})
        own = {
            "HF_ENDPOINT": hub.url,
            "HF_HOME": str(tmp_path),
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "NO_PROXY": "127.0.0.1",
        }
        done = subprocess.run(
            [sys.executable, "-c", COMPARE, REPO], env=inherited | own, capture_output=True, text=True
        )
    assert done.returncode == 0, done.stderr

"""Models on the hub, and in its cache. The client reads its address once, so each start is a process."""

import json
import os
import subprocess
import sys

import pytest

from tests.model.gguf.files import CONVERTED, edited
from tests.model.mock_hub import REPO, MockHub

pytestmark = pytest.mark.full

LOAD = """
import json, sys
from ferrule.core.errors import StartupError
from ferrule.core.settings import Settings
from ferrule.runners.loading import load_model
try:
    model = load_model(Settings(threads=1, **json.loads(sys.argv[1])))
    print(model.config["model_type"], model.generation_config)
except StartupError as error:
    print(error)
"""


@pytest.fixture
def hub():
    with MockHub() as hub:
        yield hub


@pytest.fixture
def python(hub, tmp_path):
    def run(*arguments, offline=False):
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
        own = {"HF_ENDPOINT": hub.url, "HF_HOME": str(tmp_path / "home"), "HF_HUB_OFFLINE": str(int(offline))}
        own |= {"HF_HUB_DISABLE_TELEMETRY": "1", "NO_PROXY": "127.0.0.1"}
        return subprocess.run([sys.executable, *arguments], env=inherited | own, capture_output=True, text=True)

    return run


@pytest.fixture
def load(python):
    def run(model, offline=False, **settings):
        done = python("-c", LOAD, json.dumps({"model": model, **settings}), offline=offline)
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run


def converted(name):
    return (CONVERTED / f"{name}.gguf").read_bytes()


def files_in(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


def test_one_type_is_downloaded_with_progress_and_then_needs_no_network(hub, python, load, tmp_path):
    edited(tmp_path / "m-F16.gguf", split_max_tensors=20)
    parts = {f"F16/{name}": content for name, content in files_in(tmp_path).items()}
    hub.publish({"m-Q8_0.gguf": converted("qwen2"), "mmproj-F16.gguf": b"", **parts})
    first = python("-c", LOAD, json.dumps({"model": f"{REPO}:f16"}))
    assert first.stdout.startswith("llama"), first
    assert "100%" in first.stderr
    assert sorted(hub.downloads) == sorted(parts)
    hub.requests = 0
    assert load(f"{REPO}:F16").startswith("llama")
    assert hub.requests == 0


def test_a_revision_pins_a_gguf_file(hub, load):
    hub.publish({"m-Q8_0.gguf": converted("qwen2")}, "old")
    hub.publish({"m-Q8_0.gguf": converted("qwen3")})
    assert load(f"{REPO}:Q8_0").startswith("qwen3")
    assert load(f"{REPO}:Q8_0", revision="old").startswith("qwen2")
    assert load(f"{REPO}:Q8_0", revision=hub.references["old"], offline=True).startswith("qwen2")
    assert "no such revision" in load(f"{REPO}:Q8_0", revision="new")


def test_a_gguf_file_that_cannot_run_is_not_downloaded(hub, load, tmp_path):
    hub.publish({"m-Q8_0.gguf": edited(tmp_path / "a.gguf", {"general.architecture": "rwkv7"}).read_bytes()})
    assert "architecture 'rwkv7'" in load(f"{REPO}:Q8_0")
    assert f"name one, such as {REPO}:m-Q8_0.gguf" in load(REPO)
    assert hub.downloads == []


def test_check_model_downloads_no_weights(hub, python, tiny_model):
    hub.publish(files_in(tiny_model) | {"m-F16.gguf": converted("qwen3")})
    for name in (REPO, f"{REPO}:F16"):
        found = json.loads(python("-m", "ferrule", "check-model", name, "--json").stdout)
        assert (found["runner"], found["revision"]) == ("cpu", hub.references["main"])
        assert found["weight_bytes"] > 0
    assert not [name for name in hub.downloads if name.endswith((".safetensors", ".gguf"))]


def test_a_mirror_whose_index_names_a_commit_that_it_lacks_still_serves_the_model(hub, load, tiny_model):
    hub.publish(files_in(tiny_model))
    hub.indexed = "f" * 40
    assert load(REPO).startswith("llama")
    assert load(REPO, offline=True).startswith("llama")


def test_a_repository_without_a_config_is_told_so(hub, load):
    hub.publish({"README.md": b"", "tokenizer.json": b"{}"})
    assert "config.json" in load(REPO)


def test_a_cache_that_lacks_a_small_file_is_not_whole(hub, load, tiny_model, tmp_path):
    hub.publish(files_in(tiny_model) | {"generation_config.json": b'{"top_k": 7}'})
    assert "'top_k': 7" in load(REPO)
    next(tmp_path.rglob("generation_config.json")).unlink()
    assert "generation_config.json" in load(REPO, offline=True)
    assert "'top_k': 7" in load(REPO)


def test_the_torch_runner_starts_offline_from_the_cpu_runners_files(hub, load, tiny_model):
    hub.publish(files_in(tiny_model) | {"vocab.json": b"{}", "merges.txt": b""})
    assert load(REPO).startswith("llama")
    assert load(REPO, runner="torch", offline=True).startswith("llama")

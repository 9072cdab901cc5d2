import fcntl
import os
import resource
import threading

import numpy as np
import pytest

from ferrule import LLM, SamplingParams
from ferrule.core import machine, remapping
from ferrule.runners.cpu import base, weight_cache
from ferrule.runners.cpu.weight_cache import WeightCache
from ferrule.runners.cpu.weights import Weights
from tests.support import random_checkpoint


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("FERRULE_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(base, "LEAST_BYTES", 0)
    return tmp_path / "cache/weights"


def answer(model, **settings):
    with LLM(model, **settings) as llm:
        return llm.generate("Hello", SamplingParams(temperature=0, max_tokens=4, logprobs=0))[0].outputs


def test_a_second_start_packs_nothing(tiny_model, cache, monkeypatch):
    expected = answer(tiny_model, weight_cache=False)
    assert not cache.exists() and answer(tiny_model) == expected
    monkeypatch.delattr(Weights, "_slabs")
    assert answer(tiny_model) == expected


@pytest.mark.parametrize(
    "damage", [lambda raw: b"", lambda raw: raw[:-9], lambda raw: raw[:99] + bytes([raw[99] ^ 1]) + raw[100:]]
)
def test_a_damaged_file_is_rebuilt(tiny_model, cache, damage):
    expected = answer(tiny_model)
    (file,) = cache.iterdir()
    whole = file.read_bytes()
    file.write_bytes(damage(whole))
    assert answer(tiny_model) == expected
    assert (list(cache.iterdir()), file.read_bytes()) == ([file], whole)


def test_what_a_killed_process_was_writing_is_removed(tiny_model, cache):
    cache.mkdir(parents=True)
    (cache / "tmpabandoned.packed").write_bytes(b"half")
    with (cache / "tmpbusy.packed").open("wb") as busy:
        fcntl.flock(busy, fcntl.LOCK_EX)
        answer(tiny_model)
    assert [path.name for path in cache.glob("tmp*")] == ["tmpbusy.packed"]


def test_changed_weights_are_packed_again(editable_model, cache):
    before = answer(editable_model)
    random_checkpoint(editable_model, dtype="bfloat16")
    assert answer(editable_model) == answer(editable_model, weight_cache=False) != before


def test_a_folder_that_cannot_be_written_is_no_obstacle(tiny_model, cache):
    cache.parent.write_text("a file in the way")
    assert answer(tiny_model) == answer(tiny_model, weight_cache=False)


def test_a_write_that_fails_leaves_no_file(cache, caplog):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, limits[1]))
    try:
        WeightCache([], {}).save(np.zeros(2 << 20, np.uint8))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert "File too large" in caplog.text
    assert list(cache.iterdir()) == []


@pytest.mark.parametrize("can_remap", [True, False])
def test_restored_weights_end_up_in_memory_of_their_own(cache, monkeypatch, can_remap):
    monkeypatch.setattr(weight_cache, "_SECONDS_MAPPED", 0.1)
    if not can_remap:
        monkeypatch.setattr(remapping, "move_pages", lambda *_: False)
    weights, region = np.random.default_rng(0).integers(0, 256, 9_000_001, np.uint8), machine.reserve(10_000_000)
    WeightCache([], {}).save(weights)
    before = set(threading.enumerate())
    assert WeightCache([], {}).restore(region, 2)
    for thread in set(threading.enumerate()) - before:
        while thread.is_alive():
            assert np.array_equal(region[: len(weights)], weights)
    (file,) = cache.iterdir()
    with file.open("r+b") as stream:
        stream.write(bytes(len(weights)))
    assert np.array_equal(region[: len(weights)], weights)


@pytest.mark.parametrize("length", [0, 5_000_000, 8_999_999, 9_000_000])
def test_a_large_file_that_was_cut_short_is_not_used(cache, length):
    WeightCache([], {}).save(np.ones(9_000_000, np.uint8))
    os.truncate(next(cache.iterdir()), length)
    region = machine.reserve(10_000_000)
    assert not WeightCache([], {}).restore(region, 2)
    region[:] = 2  # as packing will

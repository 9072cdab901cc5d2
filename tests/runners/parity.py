"""Logits from the CPU runner, and from Transformers to compare them with."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from ferrule.core.settings import Settings
from ferrule.families.registry import read_architecture
from ferrule.model.checkpoint import Checkpoint
from ferrule.model.peft import read_adapter
from ferrule.runners.cpu.runner import CpuRunner
from ferrule.runners.protocol import Chunk

PROSE = Path(__file__).with_name("prose.txt").read_text()
TOKENS = np.random.default_rng(0).integers(0, 1003, 90).tolist()


def open_runner(model, adapter=None, **settings):
    """The runner, and the adapter as its chunks carry it."""
    checkpoint = Checkpoint(str(model))
    runner = CpuRunner(read_architecture(checkpoint.config), checkpoint, Settings(**settings))
    return runner, adapter and read_adapter("a", str(adapter), runner.abilities.adapters, [str(model)], 64)


def chunk_of(runner, tokens, start, end, pages, adapter=None):
    is_long = len(tokens) > (runner.abilities.long_after or len(tokens))
    return Chunk(tokens[start:end], start, pages, range(start, min(end, len(tokens))), adapter, is_long=is_long)


def logits_of(runner, *chunks):
    hidden = runner.forward(chunks)
    return np.stack(runner.logits(hidden, [None] * len(hidden)))


def in_steps(runner, tokens, rows, adapter=None):
    pages = range(len(tokens) // runner.page_size + 1)
    starts = range(0, len(tokens), rows)
    return np.concatenate([logits_of(runner, chunk_of(runner, tokens, at, at + rows, pages, adapter)) for at in starts])


def our_logits(model, tokens, adapter=None, rows=37, **settings):
    runner, adapter = open_runner(model, adapter, **settings)
    return in_steps(runner, tokens, rows, adapter)


def their_logits(model, tokens):
    with torch.no_grad():
        return model(torch.tensor([tokens])).logits[0].numpy()


def assert_exact(folder, model, **settings):
    """Whole, it is within 0.001 of Transformers. In chunks, and from a cached prefix beside others, no bit changes."""
    runner, adapter = open_runner(folder, quantization="none", kv_cache_dtype="float32", **settings)
    whole = in_steps(runner, TOKENS, len(TOKENS), adapter)
    assert np.abs(whole - their_logits(model, TOKENS)).max() < 1e-3
    assert np.array_equal(whole, in_steps(runner, TOKENS, 37, adapter))
    before, after = Chunk(TOKENS[:50:-1], 0, [6, 7, 8], []), Chunk(TOKENS[7:12], 0, [9], [4])
    resumed = replace(
        chunk_of(runner, TOKENS, 32, len(TOKENS), [0, 1, 13, 12, 11, 10], adapter), wanted=range(40, len(TOKENS))
    )
    assert np.array_equal(whole[40:], logits_of(runner, before, resumed, after)[:-1])

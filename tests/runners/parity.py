"""Logits from the CPU runner, and from Transformers to compare them with."""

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


def our_logits(model, tokens, adapter=None, **settings):
    checkpoint = Checkpoint(str(model))
    runner = CpuRunner(read_architecture(checkpoint.config), checkpoint, Settings(**settings))
    pages = range(len(tokens) // runner.page_size + 1)
    hidden = []
    adapter = adapter and read_adapter("a", str(adapter), runner.abilities.adapters, [str(model)], 64)
    for start in range(0, len(tokens), 37):
        chunk = tokens[start : start + 37]
        hidden.append(runner.forward([Chunk(chunk, start, pages, range(start, start + len(chunk)), adapter)]))
    return np.stack(runner.logits(np.concatenate(hidden), [None] * len(tokens)))


def their_logits(model, tokens):
    with torch.no_grad():
        return model(torch.tensor([tokens])).logits[0].numpy()


def assert_exact(folder, model, **settings):
    ours = our_logits(folder, TOKENS, quantization="none", kv_cache_dtype="float32", **settings)
    assert np.abs(ours - their_logits(model, TOKENS)).max() < 1e-3

"""An encoder of random weights on the GPU runner, against Transformers and the PyTorch runner."""

from __future__ import annotations

import tempfile
import time
from pathlib import Path
from random import Random

import numpy as np
import torch

from benchmarks.gpu_models import save_encoder
from ferrule import LLM

_LEAST_COSINE = 0.998


def race_encoder(device: str, is_small: bool) -> None:
    """Of BERT-base's size, on texts of 5 to 300 tokens."""
    rng, rates = Random(0), {}
    texts = [rng.choices(range(2, 2048), k=rng.randint(5, 300)) for _ in range(8 if is_small else 2000)]
    prompts = [{"prompt_token_ids": text} for text in texts]
    with tempfile.TemporaryDirectory() as scratch, torch.inference_mode():
        model = save_encoder(Path(scratch), *((1, 64) if is_small else (12, 768)))
        expected = np.stack([model(torch.tensor([text])).last_hidden_state[0, 0] for text in texts[:8]])
        for runner in ("gpu", "torch"):
            kernel = "torch" if (runner, device) == ("gpu", "cpu") else None
            with LLM(scratch, runner=runner, device=device, kernel=kernel) as llm:
                found = np.array([each.outputs.embedding for each in llm.embed(prompts[:8])])
                cosine = ((found * expected).sum(1) / np.linalg.norm(expected, axis=1)).min()
                if not cosine >= _LEAST_COSINE:
                    raise SystemExit(
                        f"An embedding of the {runner} runner has a cosine of {cosine} with Transformers'."
                    )
                began = time.perf_counter()
                llm.embed(prompts)
                rates[runner] = len(prompts) / (time.perf_counter() - began)
    print(f"Encoder: {rates['gpu']:.0f} texts/s, {rates['gpu'] / rates['torch']:.2f}x the PyTorch runner.", flush=True)

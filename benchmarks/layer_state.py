"""What sliding windows and recurrent layers cost, on random weights in the shapes of published models."""

from __future__ import annotations

import argparse
import tempfile
import time
from random import Random
from typing import Any

import psutil
import torch
import transformers

from benchmarks import MEASURED_MODEL
from ferrule import LLM, SamplingParams
from ferrule.model.checkpoint import Checkpoint

_VOCABULARY = 49152  # of the measured model's tokenizer
# The KV cache of Gemma 3 1B, in layers so narrow that a long prompt takes seconds.
_GEMMA = {"num_hidden_layers": 26, "num_attention_heads": 1, "num_key_value_heads": 1, "head_dim": 256}
_GEMMA |= {"hidden_size": 64, "intermediate_size": 64, "max_position_embeddings": 32768}
# Eight layers as wide as Qwen3.5 0.8B's.
_QWEN = {"num_hidden_layers": 8, "hidden_size": 1024, "intermediate_size": 3584, "num_attention_heads": 8}
_QWEN |= {"num_key_value_heads": 2, "linear_num_value_heads": 16, "tie_word_embeddings": True}


def save_random(folder: str, kind: Any, **shape: Any) -> None:
    kind(kind.config_class(vocab_size=_VOCABULARY, eos_token_id=2, **shape)).to(torch.bfloat16).save_pretrained(folder)
    transformers.PreTrainedTokenizerFast(
        tokenizer_file=str(Checkpoint(MEASURED_MODEL).require("tokenizer.json"))
    ).save_pretrained(folder)


def ask(llm: LLM, tokens: list[int], count: int = 1) -> tuple[int, float]:
    """How many tokens were cached, and the seconds that the answer took."""
    began = time.perf_counter()
    params = SamplingParams(max_tokens=count, temperature=1, ignore_eos=True)
    (result,) = llm.generate({"prompt_token_ids": tokens}, params, use_tqdm=False)
    return result.num_cached_tokens, time.perf_counter() - began


def windows(rng: Random, length: int) -> None:
    for name, window in (("A window of 512", 512), ("No window", 32768)):
        with tempfile.TemporaryDirectory() as folder:
            save_random(folder, transformers.Gemma3ForCausalLM, **_GEMMA, sliding_window=window)
            with LLM(folder, weight_cache=False) as llm:
                ask(llm, [5])
                before = psutil.Process().memory_info().rss
                ask(llm, rng.choices(range(_VOCABULARY), k=length))
                print(f"{name}: {length} tokens add {(psutil.Process().memory_info().rss - before) / 1e6:.0f} MB")


def recurrent(rng: Random) -> None:
    with tempfile.TemporaryDirectory() as folder:
        save_random(folder, transformers.Qwen3_5ForCausalLM, **_QWEN)
        for caching in (False, True):
            with LLM(folder, weight_cache=False, enable_prefix_caching=caching) as llm:
                ask(llm, [5], 4)
                instruction = rng.choices(range(_VOCABULARY), k=200)
                for turn in ("first", "second"):
                    cached, seconds = ask(llm, instruction + rng.choices(range(_VOCABULARY), k=56))
                    print(f"Prefix caching {caching}, the {turn} prompt: {cached} of 256 cached, {seconds:.2f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tokens", type=int, default=8192)
    windows(Random(0), parser.parse_args().tokens)
    recurrent(Random(0))


if __name__ == "__main__":
    main()

"""Sixteen clients of the PyTorch runner, over HTTP, against one batched `generate` in Transformers."""

from __future__ import annotations

import argparse
import time
from random import Random
from statistics import median

import torch
import transformers

from benchmarks.servers import ferrule_command, running
from ferrule.bench.client import timed
from ferrule.bench.workloads import BOOKING, booking, story, structured
from ferrule.core.machine import usable_cores
from ferrule.core.types import Json

CLIENTS, TOKENS = 16, 48


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--dtype", default="float32")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    torch.set_num_threads(threads := usable_cores())
    tokenizer = transformers.AutoTokenizer.from_pretrained(options.model, padding_side="left")
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    model = transformers.AutoModelForCausalLM.from_pretrained(options.model, dtype=options.dtype).to(options.device)

    def generate(bodies: list[Json], tokens: int) -> float:
        """Always greedy and unconstrained, which is its fastest."""
        began = time.perf_counter()
        texts = [
            body.get("prompt")
            or tokenizer.apply_chat_template(body["messages"], tokenize=False, add_generation_prompt=True)
            for body in bodies
        ]
        inputs = tokenizer(texts, return_tensors="pt", padding=True).to(options.device)
        lengths = {"max_new_tokens": tokens, "min_new_tokens": tokens}
        tokenizer.batch_decode(
            model.generate(**inputs, **lengths, do_sample=False, pad_token_id=tokenizer.pad_token_id)
        )
        return time.perf_counter() - began

    workloads = {"decode16": lambda rng: story(rng, TOKENS)}
    if tokenizer.chat_template:
        workloads["extract16"] = lambda rng: structured("Extract the booking.", booking(rng)[0], BOOKING)
    flags = ["--runner", "torch", "--device", options.device, "--dtype", options.dtype]
    with running(ferrule_command(options.model, threads, flags)) as (client, _):
        print("| Workload | Ferrule, tok/s | `generate` | Ratio |\n|---|---|---|---|")
        for label, draw in workloads.items():
            rates = []
            for number in range(options.rounds + 1):  # the first warms up
                bodies = [draw(Random(f"{number} {index}")) for index in range(CLIENTS)]
                replies, seconds = timed(client.ask, bodies, CLIENTS)
                tokens = sum(reply["usage"]["completion_tokens"] for reply in replies)
                rates.append((tokens / seconds, tokens / generate(bodies, tokens // CLIENTS)))
            ours, theirs = map(median, zip(*rates[1:], strict=True))
            print(f"| `{label}` | {ours:.0f} | {theirs:.0f} | **{ours / theirs:.2f}x** |", flush=True)


if __name__ == "__main__":
    main()

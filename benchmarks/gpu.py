"""Checks the GPU runner against Transformers, then races it against the PyTorch runner and, if installed, vLLM."""

from __future__ import annotations

import argparse
import gc
import shutil
import sys
import tempfile
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from random import Random

import torch
import transformers

from benchmarks.gpu_encoder import race_encoder
from benchmarks.gpu_limits import Limits, measure_limits
from benchmarks.gpu_models import SHAPES, Shape, give_window, save_model
from benchmarks.servers import running
from ferrule.bench.client import Client
from ferrule.bench.workloads import WORKLOADS, Workload, decode, extract, prefill, summary
from ferrule.core.errors import FerruleError

FULL = {label: WORKLOADS[label][1] for label in ("extract1", "extract16", "decode1", "decode16", "prefill")}
SMALL = {
    "extract1": partial(extract, clients=1, documents=1),
    "extract16": partial(extract, clients=2, documents=2),
    "decode1": partial(decode, clients=1, tokens=4),
    "decode16": partial(decode, clients=16, tokens=2),
    "prefill": partial(prefill, tokens=64),
}
TOLERANCE = {"float32": 0.002, "bfloat16": 0.3}  # of a logprob; the logits' spread is 1
OURS = "GPU runner"


def server_commands(folder: Path, device: str, dtype: str) -> dict[str, list[str]]:
    ferrule = [sys.executable, "-m", "ferrule", "serve", str(folder), "--device", device, "--dtype", dtype]
    ferrule += ["--max-num-batched-tokens", "2048", "--kv-cache-memory-bytes", str(2 << 30)]
    kernel = ["--kernel", "torch"] if device == "cpu" else []  # Triton's interpreter would take an hour
    commands = {OURS: [*ferrule, "--runner", "gpu", *kernel], "PyTorch runner": [*ferrule, "--runner", "torch"]}
    if device != "cpu" and (vllm := shutil.which("vllm")):
        # Random weights would otherwise write whitespace until they run out of tokens.
        grammars = '{"backend": "xgrammar", "disable_any_whitespace": true}'
        commands["vLLM"] = [vllm, "serve", str(folder), "--dtype", dtype, "--structured-outputs-config", grammars]
        commands["vLLM"] += ["--max-num-seqs", "64", "--gpu-memory-utilization", "0.8"]
    return commands


@torch.inference_mode()
def parity(client: Client, folder: Path, shape: Shape, device: str, dtype: str) -> float:
    """The worst gap between a greedy token's logprob and Transformers': of that token, or of its own best."""
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=dtype).to(device)
    gaps = []
    for length in (5, 100, 700):  # for graphs of both kinds, and for a step without one
        prompt = Random(length).choices(range(2, shape.vocabulary), k=length)
        fields = {"max_tokens": 8, "temperature": 0, "ignore_eos": True, "logprobs": 0, "return_token_ids": True}
        (choice,) = client.ask({"prompt": prompt, **fields})["choices"]
        tokens, ours = choice["token_ids"], torch.tensor(choice["logprobs"]["token_logprobs"])
        logits = model(torch.tensor([prompt + tokens], device=device)).logits[0, length - 1 : -1]
        theirs = logits.float().log_softmax(-1).cpu()
        gaps += [ours - theirs[range(len(tokens)), tokens], ours - theirs.amax(-1)]
    return float(torch.cat(gaps).abs().max())


def require_parity(client: Client, folder: Path, shape: Shape, device: str, dtype: str) -> None:
    if device != "cpu" and client.get("/server_info")["kernel"] != "triton":
        raise SystemExit("The GPU runner fell back at launch, as its warning above says.")
    gap = parity(client, folder, shape, device, dtype)
    print(f"Parity: logprobs are within {gap:.4f} of Transformers'; {TOLERANCE[dtype]} is allowed.\n", flush=True)
    if not gap <= TOLERANCE[dtype]:
        raise SystemExit("The GPU runner differs from Transformers, so its speed is not measured.")


def rates_of(client: Client, workloads: Mapping[str, Workload], rounds: int) -> dict[str, float]:
    extract(client, Random("warm-up"), clients=1, documents=1)
    return {
        label: summary([workload(client, Random(f"{label} {number}")) for number in range(rounds)])["rate"]
        for label, workload in workloads.items()
    }


def race(
    folder: Path, shape: Shape, device: str, dtype: str, workloads: Mapping[str, Workload], rounds: int
) -> dict[str, dict[str, float]]:
    """Each server's rates. They run in turn, to have the GPU alone."""
    rates = {}
    for server, command in server_commands(folder, device, dtype).items():
        gc.collect()  # Transformers' model may be part of a cycle
        torch.cuda.empty_cache()
        try:
            with running(command, shows_log=server != "vLLM") as (client, _):
                if server == OURS:
                    require_parity(client, folder, shape, device, dtype)
                rates[server] = rates_of(client, workloads, rounds)
        except (SystemExit, FerruleError) as failure:
            if server == OURS:
                raise
            print(f"{server} is left out: {failure}\n", flush=True)
        else:
            print(f"{server}: {rates[server]}", file=sys.stderr, flush=True)  # in case the run is cut short
    return rates


def try_variant(folder: Path, shape: Shape, device: str, dtype: str, flags: Sequence[str], scale: int) -> None:
    """On the GPU runner alone: parity, one stream, and many clients with top-p."""
    with running([*server_commands(folder, device, dtype)[OURS], *flags], shows_log=True) as (client, _):
        require_parity(client, folder, shape, device, dtype)
        workloads = {
            "one stream": partial(decode, clients=1, tokens=scale),
            f"{scale} streams with top-p": partial(decode, clients=scale, tokens=scale // 2, top_k=0, top_p=0.9),
        }
        print(", ".join(f"{rate:.4g} tok/s for {name}" for name, rate in rates_of(client, workloads, 1).items()))


def try_variants(device: str, dtype: str, is_small: bool) -> None:
    shape, variants = SHAPES["small" if is_small else "1B"], {"A sliding window of 256": list[str]()}
    if is_small or torch.cuda.device_count() > 1:
        variants["That on two ranks"] = ["--tensor-parallel-size", "2"]
    if not is_small and len(variants) > 1:
        variants["That without graphs"] = ["--tensor-parallel-size", "2", "--enforce-eager"]
    with tempfile.TemporaryDirectory() as scratch:
        save_model(folder := Path(scratch), shape, device, dtype)
        give_window(folder, 256)
        for name, flags in variants.items():
            print(f"\n## {name}\n", flush=True)
            try_variant(folder, shape, device, dtype, flags, 4 if is_small else 128)
    print()
    race_encoder(device, is_small)


def print_table(rates: dict[str, dict[str, float]], shape: Shape, limits: Limits) -> None:
    peers = [name for name in rates if name != OURS]
    print("| Workload |", " | ".join([OURS, "Share of the limit", *peers]), "|\n|---|---|---|" + "---|" * len(peers))
    for label, ours in rates[OURS].items():
        theirs = [rates[name][label] for name in peers]
        cells = [f"{rate:.4g} (**{ours / rate:.2f}x**)" if rate else "0" for rate in theirs]
        print(f"| `{label}`, {WORKLOADS[label][0]} | {ours:.4g} | {limits.share(label, ours, shape)} |", end=" ")
        print(*(f"{cell} |" for cell in cells), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=["1B", "8B"])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--small", action="store_true", help="try the script itself, with or without a GPU")
    options = parser.parse_args()
    device, dtype = ("cuda", "bfloat16") if torch.cuda.is_available() else ("cpu", "float32")
    if device == "cpu" and not options.small:
        raise SystemExit("PyTorch sees no GPU; --small runs without one.")
    names, workloads, rounds = (["small"], SMALL, 1) if options.small else (options.shapes, FULL, options.rounds)
    limits = measure_limits(device, dtype, side=256 if options.small else 8192)
    print(torch.cuda.get_device_name() if device == "cuda" else "No GPU, so these figures mean nothing", end=": ")
    print(f"{limits.bytes_per_second / 1e9:.0f} GB/s, {limits.operations_per_second / 1e12:.3g} TFLOP/s in {dtype}")
    for name in names:
        print(f"\n## {name}\n", flush=True)
        with tempfile.TemporaryDirectory() as scratch:
            folder, shape = Path(scratch), SHAPES[name]
            save_model(folder, shape, device, dtype)
            print_table(race(folder, shape, device, dtype, workloads, rounds), shape, limits)
    try_variants(device, dtype, options.small)


if __name__ == "__main__":
    main()

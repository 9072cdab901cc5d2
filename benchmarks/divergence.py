"""Mean KL from float32 on prose, for Ferrule and for llama.cpp on a GGUF file. It needs the test dependencies."""

from __future__ import annotations

import argparse
from pathlib import Path

import torch

from benchmarks import MEASURED_MODEL
from benchmarks.servers import ferrule_command, llama_command, running
from ferrule.bench.client import Client
from ferrule.core.machine import usable_cores
from ferrule.core.settings import Settings
from ferrule.model.language import load_language
from ferrule.model.opening import open_checkpoint
from ferrule.model.reference import reference_model

_PROSE = Path(__file__).parents[1] / "tests/runners/prose.txt"
_ALTERNATIVES = 500  # the rest of the vocabulary counts as one outcome, which lowers the figure slightly
_STRIDE = 3


def top_logprobs(client: Client, prompt: list[int], is_ferrule: bool) -> dict[int, float]:
    body = {"prompt": prompt, "max_tokens": 1, "logprobs": _ALTERNATIVES, "return_tokens_as_token_ids": True}
    logprobs = client.ask(body | {"temperature": 0, "ignore_eos": is_ferrule})["choices"][0]["logprobs"]
    if is_ferrule:
        return {int(name.removeprefix("token_id:")): value for name, value in logprobs["top_logprobs"][0].items()}
    return {each["id"]: each["logprob"] for each in logprobs["content"][0]["top_logprobs"]}


def divergence(exact: torch.Tensor, reported: dict[int, float]) -> float:
    p, q = exact[list(reported)], torch.tensor(list(reported.values())).double().exp()
    p, q = (torch.cat([each, (1 - each.sum()).clamp(min=1e-7)[None]]) for each in (p, q))
    return float((p * (p / q).log()).sum())


def exact_probabilities(name: str, tokens: list[int]) -> torch.Tensor:
    """The model is gone when this returns, so that it and a server never need memory at once."""
    with torch.no_grad():
        model = reference_model(open_checkpoint(name), Settings(model=name), "generate")
        logits: torch.Tensor = model(torch.tensor([tokens])).logits[0]
    return logits.double().softmax(-1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=MEASURED_MODEL, help="a GGUF file is compared with its dequantized weights")
    parser.add_argument("--llama-server", default="llama-server", metavar="PATH")
    parser.add_argument("--gguf", action="append", default=[], metavar="FILE")
    parser.add_argument("--tokens", type=int, help="read only so many tokens of the prose")
    options = parser.parse_args()
    vocabulary = load_language(open_checkpoint(options.model), Settings(model=options.model)).vocabulary
    tokens = vocabulary.encode(_PROSE.read_text(), True)[: options.tokens]
    exact = exact_probabilities(options.model, tokens)
    commands = {"Ferrule": ferrule_command(options.model, usable_cores(), ["--max-logprobs", "-1"])}
    commands |= {file: llama_command(options.llama_server, file, usable_cores(), 1, 1024) for file in options.gguf}
    for name, command in commands.items():
        with running(command) as (client, _):
            ends = range(1, len(tokens), _STRIDE)
            each = [divergence(exact[end - 1], top_logprobs(client, tokens[:end], name == "Ferrule")) for end in ends]
        print(f"{name}: {sum(each) / len(each):.4f} over {len(each)} positions", flush=True)


if __name__ == "__main__":
    main()

"""How the race with llama.cpp changes with the prompt's length and the number of clients."""

from __future__ import annotations

import argparse
from functools import partial
from itertools import pairwise
from random import Random
from statistics import median, quantiles

from benchmarks import MEASURED_MODEL
from benchmarks.race import cell, summary, take_turns
from benchmarks.servers import ferrule_command, llama_command, running
from ferrule.bench.client import Client, timed
from ferrule.bench.workloads import prefill, story
from ferrule.core.machine import usable_cores

_TOKENS_EACH = 32


def numbers(text: str) -> list[int]:
    return [int(each) for each in text.split(",") if each]


def latencies(client: Client, clients: int, rounds: int) -> str:
    rates, firsts, gaps = [], [], []
    for number in range(rounds):
        rng = Random(f"{clients} {number}")
        streams, seconds = timed(client.arrivals, [story(rng, _TOKENS_EACH) for _ in range(clients)], clients)
        rates.append(clients * _TOKENS_EACH / seconds)
        firsts += [stream[0] for stream in streams]
        gaps += [later - earlier for stream in streams for earlier, later in pairwise(stream)]
    return f"{median(rates):.0f} | {_spread(firsts)} | {_spread(gaps)}"


def _spread(seconds: list[float]) -> str:
    return f"{median(seconds) * 1e3:.0f} / {quantiles(seconds, n=100, method='inclusive')[98] * 1e3:.0f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=MEASURED_MODEL)
    parser.add_argument("--llama-server", default="llama-server", metavar="PATH")
    parser.add_argument("--gguf", required=True, metavar="FILE")
    parser.add_argument("--prompts", type=numbers, default="256,2048,8000")
    parser.add_argument("--clients", type=numbers, default="1,4,16,64")
    options = parser.parse_args()
    threads = usable_cores()

    def llama(slots: int, context: int) -> list[str]:
        return llama_command(options.llama_server, options.gguf, threads, slots, context)

    with running(ferrule_command(options.model, threads)) as (ours, _):
        print("| Prompt tokens | Ferrule, tok/s | llama.cpp |\n|---|---|---|")
        with running(llama(1, 8192)) as (theirs, _):
            for length in options.prompts:
                rounds = 3 if length < 1000 else 1
                results = take_turns(
                    {"ours": ours, "theirs": theirs}, str(length), partial(prefill, tokens=length), rounds
                )
                row = [summary(each) for each in results.values()]
                print(f"| {length:,} |", *(f"{cell(each, row[0])} |" for each in row), flush=True)
        print("\n| Clients | Server | tok/s | First token, ms | Between tokens, ms |\n|---|---|---|---|---|")
        for count in options.clients:
            with running(llama(count, 256 * count)) as (theirs, _):
                for name, client in (("Ferrule", ours), ("llama.cpp", theirs)):
                    print(f"| {count} | {name} | {latencies(client, count, 3 if count < 16 else 1)} |", flush=True)


if __name__ == "__main__":
    main()

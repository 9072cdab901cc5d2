"""How the time of a decision grows with its questions, and a race with llama.cpp asked for one token for each."""

from __future__ import annotations

import argparse
import time
from collections.abc import Callable
from functools import partial
from random import Random
from statistics import median

from benchmarks.race import wait_until_idle
from benchmarks.servers import ferrule_command, llama_command, running
from ferrule.bench.client import Client, timed
from ferrule.bench.workloads import COMPLAINTS, NOUNS, booking
from ferrule.core.machine import usable_cores
from ferrule.core.settings import DEFAULT_MODEL

TOPICS = ["noise", "parking", "stairs", "food", "luggage", "a flight", "money", "heating", "a child", "a pet"]
TOPICS += ["a refund", "the weather", "a view", "a key", "the pool", "a taxi"]
QUESTIONS = [f"Does the guest mention {topic}?" for topic in TOPICS]
ROUNDS = 5


def decide(client: Client, questions: list[str], state: str) -> None:
    asked = {each: {"type": "noul", "instructions": each} for each in questions}
    client.post("/v1/systemone", {"state": state, "questions": asked})


def one_token_each(client: Client, questions: list[str], at_once: int, state: str) -> None:
    chats = [[{"role": "user", "content": f"Text: {state}\n\n{each} Yes or no?"}] for each in questions]
    timed(
        client.ask,
        [{"messages": each, "max_tokens": 1, "logprobs": True, "top_logprobs": 5} for each in chats],
        at_once,
    )


def milliseconds(ways: dict[str, Callable[[str], None]], state: Callable[[], str]) -> None:
    times: dict[str, list[float]] = {name: [] for name in ways}
    for _ in range(1 + ROUNDS):
        for name, ask in ways.items():
            wait_until_idle()
            began = time.perf_counter()
            ask(state())
            times[name].append(1e3 * (time.perf_counter() - began))
    for name, (first, *later) in times.items():
        print(f"| {name} | {first:.0f} | {median(later):.0f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--llama-server", default="llama-server", metavar="PATH")
    parser.add_argument("--gguf", required=True, metavar="FILE")
    options, rng, threads = parser.parse_args(), Random(0), usable_cores()
    llama = llama_command(options.llama_server, options.gguf, threads, 8, 8192)
    print("| Asked | The first time, ms | After that, ms |\n|---|---|---|")
    with running(ferrule_command(options.model, threads)) as (ours, _), running(llama) as (theirs, _):
        time.sleep(3)  # for the weights to settle
        ways = {f"{count} on 1,000 tokens": partial(decide, ours, QUESTIONS[:count]) for count in (1, 16)}
        milliseconds(ways, lambda: " ".join(rng.choices(NOUNS, k=1000)))
        eight = [each.replace("mention", "speak of") for each in QUESTIONS[:8]]
        ways = {"8 on a short text": partial(decide, ours, eight)}
        ways |= {f"llama.cpp, {count} at once": partial(one_token_each, theirs, eight, count) for count in (1, 8)}
        milliseconds(ways, lambda: f"{booking(rng)[0]} {rng.choice(COMPLAINTS)}")


if __name__ == "__main__":
    main()

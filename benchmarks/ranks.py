"""A model split over ranks against the same in one process: its tokens, and each rank's memory."""

from __future__ import annotations

import argparse
from collections.abc import Sequence

import httpx
import psutil

from benchmarks.dynamo_hosts import CONSTRAINTS, TEXT
from benchmarks.servers import ferrule_command, running
from ferrule.core.settings import DEFAULT_MODEL


def tokens_of(model: str, flags: Sequence[str], size: int) -> list[list[int]]:
    with running(ferrule_command(model, 1, [*flags, "--tensor-parallel-size", str(size)])) as (client, process):
        chat = {"messages": [{"role": "user", "content": TEXT}], "temperature": 0, "max_tokens": 20}
        replies = [
            httpx.post(
                f"{client.url}/v1/chat/completions", json=chat | fields | {"return_token_ids": True}, timeout=300
            )
            for fields in ({}, *CONSTRAINTS)
        ]
        first = psutil.Process(process.pid)
        others = [each for each in first.children() if "ferrule.runners.parallel.follower" in each.cmdline()]
        memory = ", ".join(f"{each.memory_info().rss / 1e6:,.0f}" for each in (first, *others))
        print(f"Size {size}: resident memory of each rank, MB: {memory}", flush=True)
    return [reply.raise_for_status().json()["choices"][0]["token_ids"] for reply in replies]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--runner", default="torch")
    parser.add_argument("--size", type=int, default=2)
    options = parser.parse_args()
    flags = ["--runner", options.runner, "--dtype", "float32"]
    one, split = (tokens_of(options.model, flags, size) for size in (1, options.size))
    same = sum(first == second for first, second in zip(one, split, strict=True))
    print(f"{same} of {len(one)} answers have the same tokens; they hold {sum(map(len, one))} in all.")


if __name__ == "__main__":
    main()

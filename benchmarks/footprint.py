"""Start-up time beside llama.cpp's, idle load, and resident memory."""

from __future__ import annotations

import argparse
import time
from random import Random
from statistics import median

import psutil

from benchmarks import MEASURED_MODEL
from benchmarks.servers import ferrule_command, llama_command, running
from ferrule.bench.workloads import extract
from ferrule.core.machine import usable_cores
from ferrule.core.settings import Settings
from ferrule.runners.loading import load_model

_IDLE_SECONDS = 10


def seconds_to_first_answer(command: list[str]) -> float:
    began = time.perf_counter()
    with running(command) as (client, _):
        client.ask({"prompt": "Hello", "max_tokens": 1})
        return time.perf_counter() - began


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=MEASURED_MODEL)
    parser.add_argument("--llama-server", default="llama-server", metavar="PATH")
    parser.add_argument("--gguf", required=True, metavar="FILE")
    options = parser.parse_args()
    threads, runner = usable_cores(), load_model(Settings(model=options.model, runner="cpu")).runner
    ours = ferrule_command(options.model, threads)
    commands = {
        "Ferrule": ours,
        "Ferrule, --no-weight-cache": [*ours, "--no-weight-cache"],
        "llama.cpp, as raced": llama_command(options.llama_server, options.gguf, threads),
        "llama.cpp, one slot of 8,192": llama_command(options.llama_server, options.gguf, threads, 1, 8192),
    }
    rounds = [[seconds_to_first_answer(command) for command in commands.values()] for _ in range(5)]
    for name, seconds in zip(commands, zip(*rounds, strict=True), strict=True):
        print(f"First answer after launch, {name}: {median(seconds):.2f} s")

    with running(ours) as (client, process):
        extract(client, Random(0), clients=16, documents=16)
        family = [psutil.Process(process.pid), *psutil.Process(process.pid).children()]
        resident = [each.memory_info().rss / 1e6 for each in family]
        pages = client.get("/server_info")["internal_states"][0]["touched_kv_pages"]
        held = (runner.weight_bytes + pages * runner.page_bytes) / 1e6
        print(f"Resident after extract16: {' + '.join(f'{each:.0f}' for each in resident)} MB,")
        print(f"which is {sum(resident) - held:.0f} MB beyond the {held:.0f} MB of weights and KV pages")
        before = sum(sum(each.cpu_times()[:2]) for each in family)
        time.sleep(_IDLE_SECONDS)
        print(f"Idle: {(sum(sum(each.cpu_times()[:2]) for each in family) - before) / _IDLE_SECONDS:.1%} of a core")


if __name__ == "__main__":
    main()

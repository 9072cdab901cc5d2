"""What level-3 request logging costs on extract16. Rates drift by more than that, so processor time is shown too."""

from __future__ import annotations

import argparse
import tempfile
import time
from random import Random
from statistics import median

import psutil

from benchmarks import MEASURED_MODEL
from benchmarks.servers import ferrule_command, running
from ferrule.bench.workloads import WORKLOADS
from ferrule.core.machine import usable_cores


def thread_seconds(process: psutil.Process) -> dict[int, float]:
    return {thread.id: thread.user_time + thread.system_time for thread in process.threads()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=6)
    rounds, threads, extract16 = parser.parse_args().rounds, usable_cores(), WORKLOADS["extract16"][1]
    rates: dict[bool, list[float]] = {False: [], True: []}
    shares: dict[bool, list[float]] = {False: [], True: []}
    with tempfile.TemporaryDirectory() as folder:
        flags = ["--log-requests-level", "3", "--log-requests-format", "json", "--log-requests-target", folder]
        with running(ferrule_command(MEASURED_MODEL, threads, flags)) as (client, server):
            process = psutil.Process(server.pid)
            extract16(client, Random("warm-up"))
            for number in range(rounds):
                for is_on in (True, False) if number % 2 else (False, True):
                    client.post("/configure_logging", {"log_requests": is_on})
                    client.post("/reset_prefix_cache", {})
                    before, began = thread_seconds(process), time.perf_counter()
                    rates[is_on].append(extract16(client, Random(number)).rate)
                    used = sorted(
                        seconds - before.get(thread, 0) for thread, seconds in thread_seconds(process).items()
                    )
                    shares[is_on].append(sum(used[:-threads]) / threads / (time.perf_counter() - began))
    ratios = sorted(on / off for on, off in zip(rates[True], rates[False], strict=True))
    print(f"Rate with logging over without: median {median(ratios):.3f}, from {ratios[0]:.3f} to {ratios[-1]:.3f}")
    for is_on, each in shares.items():
        print(f"Logging {'on' if is_on else 'off'}: other threads take {sum(each) / rounds:.2%} of the cores")


if __name__ == "__main__":
    main()

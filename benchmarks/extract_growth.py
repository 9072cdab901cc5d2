"""The time and peak memory of `ferrule extract` on some rows, and on ten times as many."""

from __future__ import annotations

import argparse
import csv
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from random import Random

import psutil

from ferrule.bench.workloads import BOOKING, booking


def measure(arguments: Sequence[object]) -> tuple[float, float]:
    """Seconds from launch to exit, and the most megabytes that the process and its children held."""
    command = [sys.executable, "-m", "ferrule", "extract", *map(str, arguments)]
    began, peak = time.perf_counter(), 0
    process = psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    while process.poll() is None:
        with suppress(psutil.NoSuchProcess):
            peak = max(peak, sum(each.memory_info().rss for each in (process, *process.children())))
        time.sleep(0.1)
    assert process.returncode == 0
    return time.perf_counter() - began, peak / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--rows", type=int, default=100)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        for rows in (options.rows, 10 * options.rows):
            with (source := Path(name, "in.csv")).open("w", newline="") as file:
                csv.writer(file).writerows([["text"], *([booking(Random(number))[0]] for number in range(rows))])
            flags = ["--schema", json.dumps(BOOKING), "--model", options.model, "-o", Path(name, f"{rows}.jsonl")]
            seconds, megabytes = measure([source, *flags])
            print(f"{rows} rows: {seconds:.1f} s, {megabytes:.0f} MB", flush=True)


if __name__ == "__main__":
    main()

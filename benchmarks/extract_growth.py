"""The time and peak memory of `ferrule extract` on some rows, and on ten times as many."""

from __future__ import annotations

import argparse
import csv
import json
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from random import Random

import psutil

from ferrule.bench.workloads import BOOKING, booking


def measure(folder: Path, rows: int, flags: list[str]) -> tuple[float, float]:
    """Seconds from launch to exit, and the most megabytes that the process and its children held."""
    with (folder / "in.csv").open("w", newline="") as file:
        csv.writer(file).writerows([["text"], *([booking(Random(number))[0]] for number in range(rows))])
    command = [sys.executable, "-m", "ferrule", "extract", "--schema", "schema.json", "in.csv", "-o", f"{rows}.jsonl"]
    began, peak = time.perf_counter(), 0
    process = psutil.Popen([*command, *flags], cwd=folder, stderr=subprocess.DEVNULL)
    while process.poll() is None:
        with suppress(psutil.NoSuchProcess):
            peak = max(peak, sum(each.memory_info().rss for each in (process, *process.children())))
        time.sleep(0.2)
    assert process.returncode == 0
    return time.perf_counter() - began, peak / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--rows", type=int, default=100)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        (Path(name) / "schema.json").write_text(json.dumps(BOOKING))
        for rows in (options.rows, 10 * options.rows):
            seconds, megabytes = measure(Path(name), rows, ["--model", options.model])
            print(f"{rows} rows: {seconds:.1f} s, {megabytes:.0f} MB", flush=True)


if __name__ == "__main__":
    main()

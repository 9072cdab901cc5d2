"""A tuned model on a large Parquet file: by the command, beside `Extractor.extract` on a list; and on Ray Data.

TEXTS is JSON Lines with the key `text`. They are repeated to fill the file; an encoder keeps nothing between rows.
"""

from __future__ import annotations

import argparse
import json
import os
import tempfile
import time
from itertools import cycle, islice
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.extract_growth import measure
from ferrule import Extractor

LISTED_ROWS, RAY_BLOCK = 20_000, 2000


def table_of(texts: list[str], rows: int) -> pa.Table:
    return pa.table({"id": range(rows), "text": list(islice(cycle(texts), rows))})


def by_command(tuned: str, texts: list[str], counts: list[int]) -> None:
    with Extractor.load(tuned) as extractor:
        started = time.monotonic()
        extractor.extract(table_of(texts, LISTED_ROWS)["text"].to_pylist(), use_tqdm=False)
        print(f"A list, once loaded: {LISTED_ROWS / (time.monotonic() - started):.0f} rows a second", flush=True)
    for rows in counts:
        with tempfile.TemporaryDirectory() as work:
            pq.write_table(table_of(texts, rows), source := Path(work, "in.parquet"))
            seconds, megabytes = measure(["--tuned", tuned, source, "--keep", "id", "-o", Path(work, "out.parquet")])
        print(f"The command, on {rows} rows: {rows / seconds:.0f} rows a second, in {megabytes:.0f} MB", flush=True)


def on_ray(tuned: str, texts: list[str], rows: int) -> None:
    os.environ |= {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}  # which means loopback
    import ray

    table, results = table_of(texts, rows), []
    cores = sorted(os.sched_getaffinity(0))
    for workers in (1, 2):
        os.sched_setaffinity(0, cores[:workers])  # or one worker's Python would run on the idle core
        with Extractor.load(tuned) as extractor, ray.init(num_cpus=workers, include_dashboard=False):
            blocks = ray.data.from_arrow([table.slice(start, RAY_BLOCK) for start in range(0, rows, RAY_BLOCK)])
            started = time.monotonic()
            records = blocks.map_batches(extractor, batch_format="pyarrow", batch_size=RAY_BLOCK).materialize()
            print(
                f"Ray, with {workers} of one core: {rows / (time.monotonic() - started):.0f} rows a second", flush=True
            )
            results.append(pa.concat_tables(ray.get(records.to_arrow_refs())).sort_by("id").to_pylist())
    print("The records are the same." if results[0] == results[1] else "The records differ.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tuned", metavar="DIR")
    parser.add_argument("texts", type=Path, metavar="TEXTS")
    parser.add_argument("--rows", nargs="*", type=int, default=[100_000, 1_000_000])
    parser.add_argument("--ray-rows", type=int, default=60_000, help="0 leaves Ray out (default %(default)s)")
    options = parser.parse_args()
    texts = [json.loads(line)["text"] for line in options.texts.read_text().splitlines()]
    if options.rows:
        by_command(options.tuned, texts, options.rows)
    if options.ray_rows:
        on_ray(options.tuned, texts, options.ray_rows)


if __name__ == "__main__":
    main()

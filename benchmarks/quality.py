"""How right each way of teaching is, on tasks that people have labelled.

DATA holds a folder for each task, with test.jsonl. A task of records also has schema.json, and train.jsonl if it can be
taught. Without a schema, its rows are tool calls or decisions, as `benchmarks.choices` describes them.
"""

from __future__ import annotations

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.choices import accuracies
from ferrule.core.types import Json

WAYS = ("schema", "examples", "tuned")


def ferrule(*arguments: object) -> tuple[str, float]:
    started = time.monotonic()
    command = [sys.executable, "-m", "ferrule", *map(str, arguments)]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout, time.monotonic() - started


def first_rows(source: Path, count: int | None, work: Path) -> Path:
    copy = work / f"{source.parent.name}-{count or 'all'}-{source.name}"
    copy.write_bytes(b"".join(source.read_bytes().splitlines(keepends=True)[:count]))
    return copy


def measure(task: Path, way: str, count: int | None, test: Path, work: Path) -> Json:
    """With the first `count` examples, or all. `seconds` is the whole command's, with loading and fitting."""
    flags: list[object] = ["--schema", task / "schema.json"]
    tuned, tuning_seconds = work / f"{task.name}-{count or 'all'}", 0.0
    if way == "examples":
        flags += ["--examples", first_rows(task / "train.jsonl", count, work)]
    elif way == "tuned":
        examples = first_rows(task / "train.jsonl", count, work)
        tuning_seconds = ferrule("tune", *flags, examples, "-o", tuned, "--overwrite")[1]
        flags += ["--tuned", tuned]
    output, seconds = ferrule("eval", *flags, test, "--json")
    return json.loads(output) | {"seconds": seconds, "tuning_minutes": tuning_seconds / 60}


def row(result: Json) -> str:
    figures = (result[name] for name in ("f1", "records_right", "absent_but_filled", "auroc"))
    cells = ["" if figure is None else f"{figure:.3f}" for figure in figures]
    sure = result["calibration"][-1] if result["calibration"] else None
    cells.append(f"{sure['band']}: {sure['records_right']:.2f} of {sure['rows']}" if sure else "")
    cells += [
        f"{result['speed']['rows_per_second']:.1f}",
        f"{result['seconds']:.0f}",
        f"{result['tuning_minutes']:.1f}",
    ]
    return " | ".join(cells)


def rows_of(task: Path, options: argparse.Namespace, work: Path) -> Iterator[str]:
    test = first_rows(task / "test.jsonl", options.rows, work)
    if not (task / "schema.json").exists():
        yield from (f"{task.name}: {kind} | | | | {share:.3f}" for kind, share in accuracies(test).items())
        return
    for way in options.ways if (task / "train.jsonl").exists() else {"schema"}.intersection(options.ways):
        for count in [None] if way == "schema" else options.counts:
            yield f"{task.name} | {way} | {count or ''} | {row(measure(task, way, count, test, work))}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, metavar="DATA")
    parser.add_argument("--tasks", nargs="+", help="default: all")
    parser.add_argument("--ways", nargs="+", choices=WAYS, default=WAYS)
    parser.add_argument("--counts", nargs="+", type=int, default=[None], help="of examples (default: all)")
    parser.add_argument("--rows", type=int, default=600, help="the most test rows of a task (default %(default)s)")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="keep the tuned models here")
    options = parser.parse_args()
    tasks = options.tasks or sorted(path.parent.name for path in options.data.glob("*/test.jsonl"))
    print("| Task | Way | Examples | F1 | Right | Filled | AUROC | Surest band | Rows/s | Seconds | Minutes to tune |")
    with tempfile.TemporaryDirectory() as temporary:
        for task in tasks:
            for line in rows_of(options.data / task, options, options.keep or Path(temporary)):
                print(f"| {line} |", flush=True)


if __name__ == "__main__":
    main()

"""How right each way of teaching is, on tasks that people have labelled.

DATA holds a folder for each task, with schema.json, train.jsonl and test.jsonl.
"""

from __future__ import annotations

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from ferrule.core.types import Json

WAYS = ("schema", "examples", "tuned")


def ferrule(*arguments: object) -> tuple[str, float]:
    started = time.monotonic()
    command = [sys.executable, "-m", "ferrule", *map(str, arguments)]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout, time.monotonic() - started


def measure(task: Path, way: str, count: int | None, work: Path) -> Json:
    """With the first `count` examples, or all. `seconds` is the whole command's, with loading and fitting."""
    examples, tuned = work / f"{task.name}-{count or 'all'}.jsonl", work / f"{task.name}-{count or 'all'}"
    examples.write_bytes(b"".join((task / "train.jsonl").read_bytes().splitlines(keepends=True)[:count]))
    schema, tuning_seconds = ["--schema", task / "schema.json"], 0.0
    if way == "tuned":
        tuning_seconds = ferrule("tune", *schema, examples, "-o", tuned, "--overwrite")[1]
    flags = {"schema": [], "examples": ["--examples", examples], "tuned": ["--tuned", tuned]}[way]
    output, seconds = ferrule("eval", *schema, *flags, task / "test.jsonl", "--json")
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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, metavar="DATA")
    parser.add_argument("--tasks", nargs="+", help="default: all")
    parser.add_argument("--ways", nargs="+", choices=WAYS, default=WAYS)
    parser.add_argument("--counts", nargs="+", type=int, default=[None], help="of examples (default: all)")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="keep the tuned models here")
    options = parser.parse_args()
    tasks = options.tasks or sorted(path.parent.name for path in options.data.glob("*/schema.json"))
    print("| Task | Way | Examples | F1 | Right | Filled | AUROC | Surest band | Rows/s | Seconds | Minutes to tune |")
    with tempfile.TemporaryDirectory() as temporary:
        for task in tasks:
            for way in options.ways:
                for count in [None] if way == "schema" else options.counts:
                    result = measure(options.data / task, way, count, options.keep or Path(temporary))
                    print(f"| {task} | {way} | {count or ''} | {row(result)} |", flush=True)


if __name__ == "__main__":
    main()

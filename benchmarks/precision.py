"""How often a stated precision is missed, over seeded random checks of real scores.

Each PAIR is LABELLED:OUTPUT, a file of labelled rows and what `ferrule extract --details` made of it. Its rows stand
for a whole job. A check draws from them with replacement, and misses if the job's accepted rows fall short.
"""

from __future__ import annotations

import argparse
import json
import math
from pathlib import Path

import numpy as np

from ferrule.extraction.evaluation.precision.check import NEVER, Check, CheckedRow
from ferrule.extraction.evaluation.scores import facts


def checked_row(label: str, output: str) -> CheckedRow:
    result = json.loads(output)
    wanted, given = facts(json.loads(label)["data"], result["data"])
    confidence = NEVER if result["status"] != "ok" or result.get("warnings") else result["confidence"]
    return CheckedRow(confidence, "right" if wanted == given else "wrong", len(result["text"]))


def measure(rows: list[CheckedRow], precision: float, size: int, checks: int, has_teacher: bool) -> str:
    confidences, is_wrong = (
        np.array([row.confidence for row in rows]),
        np.array([row.verdict != "right" for row in rows]),
    )
    misses, shares = 0, []
    for seed in range(checks):
        check = Check.of(
            [rows[index] for index in np.random.default_rng(seed).integers(len(rows), size=size)], precision
        )
        bound = check.bound_with_teacher(len(rows), math.inf) if has_teacher else check.bound
        is_own = confidences >= bound.review_below
        misses += (is_own & is_wrong).sum() > (1 - precision) * (len(rows) if has_teacher else is_own.sum()) + 1e-9
        shares.append(is_own.mean())
    return f"{misses / checks:.1%} | {np.mean(shares):.0%}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pairs", nargs="+", metavar="PAIR")
    parser.add_argument("--precisions", nargs="+", type=float, default=[0.9, 0.95, 0.99])
    parser.add_argument("--size", type=int, default=500, help="of a check (default %(default)s)")
    parser.add_argument("--checks", type=int, default=500)
    options = parser.parse_args()
    print("| Output | Rows | Right | Precision | Missed | Accepted | Missed with a teacher | Not sent to it |")
    for pair in options.pairs:
        labels, outputs = (Path(name).read_text().splitlines() for name in pair.split(":"))
        rows = [checked_row(*each) for each in zip(labels, outputs, strict=True)]
        right = np.mean([row.verdict == "right" for row in rows])
        for precision in options.precisions:
            cells = (measure(rows, precision, options.size, options.checks, each) for each in (False, True))
            print(f"| {pair.partition(':')[2]} | {len(rows)} | {right:.0%} | {precision} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()

"""Replays labelled instances through compiled constraints: is every valid one reachable, and no invalid one?"""

from __future__ import annotations

import argparse
import json
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from statistics import quantiles
from typing import Any

from benchmarks import MEASURED_MODEL
from ferrule.constraints.backends.guidance import GuidanceBackend, GuidanceMatcher
from ferrule.constraints.closing.planner import advance, make_plan
from ferrule.constraints.closing.tracker import Tracker
from ferrule.constraints.compiled import Compiled
from ferrule.constraints.spec import ConstraintError, Spec
from ferrule.core.settings import Settings
from ferrule.model.checkpoint import Checkpoint
from ferrule.model.language import load_language
from ferrule.model.vocabulary import Vocabulary


def groups(path: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    if path.is_dir():
        for file in sorted(path.glob("*.json")):
            yield from ((f"{file.stem}: {each['description']}", each) for each in json.loads(file.read_bytes()))
    else:
        yield from ((each["id"], each) for each in map(json.loads, path.read_bytes().splitlines()))


def reachable(
    text: str, matcher: GuidanceMatcher, tracker: Tracker, vocabulary: Vocabulary, times: list[float]
) -> bool:
    """As the cursor would have it: the grammar takes each token, and a closing plan exists after it."""
    for token in vocabulary.spell(text.encode(errors="replace")):
        if not matcher.allows([token]):
            return False
        matcher.consume(token)
        began = time.perf_counter()
        tracker = advance(tracker, [token], vocabulary)
        plan = make_plan(tracker, vocabulary, matcher.allows)
        times.append(time.perf_counter() - began)
        if plan is None:
            return False
    return not plan.tokens


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="JSON Lines of {id, schema, tests}, or a JSON-Schema-Test-Suite folder")
    parser.add_argument("--verbose", action="store_true", help="list every shortfall")
    options = parser.parse_args()
    vocabulary = load_language(Checkpoint(MEASURED_MODEL), Settings()).vocabulary
    backend, tally = GuidanceBackend(vocabulary), Counter[str]()
    compile_times, plan_times = [], []
    for name, group in groups(options.data):
        tally["schemas"] += 1
        began = time.perf_counter()
        try:
            spec = Spec("json", json.dumps(group["schema"]), for_pydantic=False)
            translation = backend.translate(spec)
            compiled = Compiled.of(spec, translation, backend.load(translation.grammar), vocabulary, 0)
        except ConstraintError as error:
            print(f"{name}: refused: {error}\n" * options.verbose, end="")
            continue
        compile_times.append(time.perf_counter() - began)
        faults = Counter[str]()
        for test in group["tests"]:
            text = json.dumps(test["data"], ensure_ascii=False)
            tally["valid instances" if test["valid"] else "invalid instances"] += 1
            if reachable(text, compiled.new_matcher(), compiled.start, vocabulary, plan_times) != test["valid"]:
                faults[fault := "valid refused" if test["valid"] else "invalid accepted"] += 1
                print(f"{name}: {fault}: {text[:120]}\n" * options.verbose, end="")
        tally.update(faults, compiled=1, **{"accept all their valid instances": int(not faults["valid refused"])})
    print(*(f"{name}: {count}" for name, count in ({"invalid accepted": 0} | tally).items()), sep="\n")
    for name, times in (("compile", compile_times), ("closing plan", plan_times)):
        cuts = quantiles(times, n=100)
        print(f"{name}, ms: median {cuts[49] * 1e3:.2f}, p99 {cuts[98] * 1e3:.2f}, most {max(times) * 1e3:.0f}")


if __name__ == "__main__":
    main()

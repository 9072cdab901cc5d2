"""Scores the tasks that have no schema.

A row of tool calls has `messages`, `tools` and `calls`. Each argument of a call lists its right values, and "" among
them lets it be left out. A row of decisions has `task`, `state`, `question` and the index of the right `answer`.
"""

from __future__ import annotations

import json
from collections import defaultdict
from pathlib import Path
from statistics import fmean
from typing import Any

from benchmarks.servers import ferrule_command, running
from ferrule import LLM, Refusal
from ferrule.bench.client import Client
from ferrule.core.machine import usable_cores
from ferrule.core.settings import DEFAULT_MODEL
from ferrule.core.types import Json


def accuracies(path: Path) -> dict[str, float]:
    """By kind of row."""
    rows, outcomes = [json.loads(line) for line in path.read_bytes().splitlines()], defaultdict[str, list[bool]](list)
    if "tools" in rows[0]:
        with running(ferrule_command(DEFAULT_MODEL, usable_cores())) as (client, _):
            for row in rows:
                outcomes["a call" if row["calls"] else "no call"].append(_calls_rightly(client, row))
    else:
        with LLM() as llm:
            for row in rows:
                outcomes[row["task"]].append(_decides_rightly(llm, row))
    return {kind: fmean(own) for kind, own in outcomes.items()}


def _decides_rightly(llm: LLM, row: Json) -> bool:
    decision = llm.decide(row["state"], {"question": row["question"]})["question"]
    return bool(list(decision.probabilities).index(decision.choice) == row["answer"])


def _calls_rightly(client: Client, row: Json) -> bool:
    try:
        reply = client.ask({"messages": row["messages"], "tools": row["tools"], "temperature": 0, "max_tokens": 160})
    except Refusal:
        return False
    made = [call["function"] for call in reply["choices"][0]["message"].get("tool_calls") or ()]
    return [call["name"] for call in made] == [call["name"] for call in row["calls"]] and all(
        _agrees(json.loads(call["arguments"]), right["arguments"])
        for call, right in zip(made, row["calls"], strict=True)
    )


def _agrees(given: Any, right: Any) -> bool:
    match given, right:
        case dict(), dict():
            listed = {name: own if isinstance(own, list) else [own] for name, own in right.items()}
            return all(
                any(_agrees(given.get(name, ""), each) for each in listed.get(name, ())) for name in given | right
            )
        case list(), list():
            return len(given) == len(right) and all(map(_agrees, given, right))
        case str(), str():
            return [*filter(str.isalnum, given.lower())] == [*filter(str.isalnum, right.lower())]
    return bool(given == right)

"""Workloads on real texts. DATA is a folder of labelled tasks, as `benchmarks.quality` describes it."""

from __future__ import annotations

import json
from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path
from random import Random

from ferrule.bench.client import Client, timed
from ferrule.bench.workloads import Round, Workload, structured, valid_document
from ferrule.core.types import Json

_OWN_KEYWORDS = ("x-quote", "x-parse", "format")
_LIMITS = {"string": {"maxLength": 60}, "array": {"maxItems": 10}}


@cache
def labelled_rows(task: Path) -> list[Json]:
    return [json.loads(line) for file in sorted(task.glob("*.jsonl")) for line in file.read_bytes().splitlines()]


def common_schema(task: Path) -> Json:
    """In keywords that every server knows, and with limits, so that no answer runs on."""

    def plain(node: Json) -> Json:
        return {key: value for key, value in node.items() if key not in _OWN_KEYWORDS} | _LIMITS.get(
            str(node.get("type")), {}
        )

    schema: Json = json.loads((task / "schema.json").read_text(), object_hook=plain)
    return schema


def _values(data: object, key: str = "") -> Iterator[tuple[str, str]]:
    if isinstance(data, dict | list):
        for name, member in data.items() if isinstance(data, dict) else ((key, item) for item in data):
            yield from _values(member, name)
    elif data is not None:
        yield key, " ".join(str(data).casefold().split())


def _uncached(rng: Random) -> str:
    return f"Reference {rng.getrandbits(24)}"


def records(client: Client, rng: Random, task: Path, clients: int, texts: int, length: int | None = None) -> Round:
    schema = common_schema(task)
    rows = rng.sample([row for row in labelled_rows(task) if len(row["text"]) >= (length or 0)], texts)
    bodies = [
        structured("Extract the record.", f"{_uncached(rng)}\n\n{row['text'][:length]}", schema) | {"max_tokens": 600}
        for row in rows
    ]
    replies, seconds = timed(client.document, bodies, clients)
    found = [valid_document(reply, schema) for reply in replies]
    right = [value in set(_values(own)) for row, own in zip(rows, found, strict=True) for value in _values(row["data"])]
    return Round((texts - found.count(None)) / seconds, sum(right) / len(right))


def calls(client: Client, rng: Random, task: Path, requests: int) -> Round:
    """Each request has tools of its own."""
    bodies = [
        {"messages": [{"role": "system", "content": _uncached(rng)}, *row["messages"]], "tools": row["tools"]}
        | {"max_tokens": 160, "temperature": 0}
        for row in rng.sample([row for row in labelled_rows(task) if row["calls"]], requests)
    ]
    return Round(requests / timed(client.ask, bodies, 1)[1])


def prose(client: Client, rng: Random) -> Round:
    """Greedy answers in free text, one at a time."""
    topics = ["how a bicycle's gears work", "why the seasons change", "how to bake bread", "what a mortgage is"]
    topics += ["how bees make honey", "why passwords are hashed", "how to plan a long walk", "what the Renaissance was"]
    questions = [{"role": "user", "content": f"Explain {topic}."} for topic in rng.sample(topics, 2)]
    replies, seconds = timed(
        client.ask, [{"messages": [each], "max_tokens": 128, "temperature": 0} for each in questions], 1
    )
    return Round(sum(reply["usage"]["completion_tokens"] for reply in replies) / seconds)


def real_workloads(data: Path | None) -> dict[str, tuple[str, Workload]]:
    if data is None:
        return {}
    return {
        "receipts8": ("docs/s", partial(records, task=data / "receipts", clients=8, texts=8)),
        "items1": ("docs/s", partial(records, task=data / "recipes", clients=1, texts=3)),
        "contract1": ("docs/s", partial(records, task=data / "contracts", clients=1, texts=1, length=20_000)),
        "calls1": ("calls/s", partial(calls, task=data / "calls", requests=4)),
    }

"""Keeps examples aside, and says when a difference on them counts."""

from __future__ import annotations

import math
import random
from collections import defaultdict
from collections.abc import Sequence

from ferrule.extraction.examples import Example
from ferrule.extraction.record import leaves
from ferrule.extraction.schema import Schema


def folds(examples: Sequence[Example], count: int, schema: Schema) -> list[list[Example]]:
    """Examples with the same longest quote share a fold, so that to know a name by heart earns nothing."""
    groups = defaultdict[str, list[Example]](list)
    labelled = {name for name, field in schema.fields.items() if field.choices}
    for example in examples:
        values = (value for path, value in leaves(example.data) if labelled.isdisjoint(path[:1]))
        quotes = (value for value in values if isinstance(value, str) and value in example.text)
        groups[max(quotes, key=len, default=example.text).casefold()].append(example)
    # A quote that most examples share is a label, and must be learnt.
    parts = [
        part for group in groups.values() for part in ([group] if len(group) * 3 <= len(examples) else _by_text(group))
    ]
    found: list[list[Example]] = [[] for _ in range(count)]
    for part in random.Random(0).sample(parts, len(parts)):
        min(found, key=len).extend(part)
    return [random.Random(0).sample(fold, len(fold)) for fold in found if fold]


def _by_text(examples: Sequence[Example]) -> list[list[Example]]:
    groups = defaultdict[str, list[Example]](list)
    for example in examples:
        groups[example.text].append(example)
    return list(groups.values())


def without(held: Sequence[Example], examples: Sequence[Example]) -> list[Example]:
    texts = {example.text for example in held}
    return [example for example in examples if example.text not in texts]


def is_clearly_better(ours: Sequence[int], theirs: Sequence[int]) -> bool:
    """By more than a standard error, on the rows that both have answered. Each has its count of mistakes.

    Each side is given one more row that it wins, so that two lucky rows decide nothing.
    """
    gains = [their - our for our, their in zip(ours, theirs, strict=False) if our != their]
    return bool(gains) and sum(gains) > math.sqrt(sum(gain**2 for gain in gains) * (1 + 2 / len(gains)))

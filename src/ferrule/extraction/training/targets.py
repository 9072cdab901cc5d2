"""The tags that an example's words should get. It says what its quotes are, but not where they stand."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np

from ferrule.extraction.components.tags import COMPOUND, TagSet, are_spellings
from ferrule.extraction.examples import Example, have_unique_quotes
from ferrule.extraction.locating import locate, mentions
from ferrule.extraction.record import Path, Span, leaves, slot_of
from ferrule.extraction.schema import Schema

_VARIED_SHARE = 0.25


@dataclass(frozen=True)
class Quote:
    span: Span
    slot: int
    opens: tuple[int, ...] = ()  # the lists in which it is the first of an item
    share: float = 1  # of the mentions of its value


def taggable_fields(schema: Schema, examples: Sequence[Example]) -> list[str]:
    """Those of strings alone, all of which stand in their texts."""
    values = [(each.text, path[0], value) for each in examples for path, value in _written(each, schema)]
    unquoted = {name for text, name, value in values if value not in text}
    return [name for name, field in schema.fields.items() if field.shape and name not in unquoted | examples[0].unknown]


def tag_set(names: Sequence[str], examples: Sequence[Example], schema: Schema) -> TagSet:
    """With the habits that all of the examples have."""
    shapes = ((name, schema.fields[name].shape) for name in names)
    tags = TagSet(slots=tuple(slot for name, shape in shapes if shape for slot in shape.slots((name,))))
    is_unique = have_unique_quotes(schema, examples)
    return TagSet(
        slots=tags.slots,
        has_unique_quotes=is_unique,
        keeps_compounds=not any(_cuts_compound(each.text, quotes_of(each, tags, schema)) for each in examples),
        merges_spellings=is_unique and _list_one_spelling(examples, tags, schema),
    )


def _list_one_spelling(examples: Sequence[Example], tags: TagSet, schema: Schema) -> bool:
    """Whether many texts have a listed value in another case too, and yet no list has two spellings of one."""
    varied, lists = 0, {slot for slot in tags.slots if slot[1:] == (0,)}
    for example in examples:
        written = _written(example, schema)
        listed = [(path[0], value) for path, value in written if slot_of(path) in lists]
        if any(one[0] == other[0] and are_spellings(one[1], other[1]) for one, other in combinations(listed, 2)):
            return False
        text, lower = example.text, example.text.lower()
        varied += any(lower.count(value.lower()) > text.count(value) for _, value in listed)
    return varied > _VARIED_SHARE * len(examples)


def quotes_of(example: Example, tags: TagSet, schema: Schema) -> list[Quote]:
    """Nothing tells which mention of a value its labeller meant, so all count but for those within items."""
    numbers, text = {slot: number for number, slot in enumerate(tags.slots)}, example.text
    spans = locate(text, [each for each in _written(example, schema) if slot_of(each[0]) in numbers])
    quotes, others, opened = list[Quote](), list[Quote](), set[Path]()
    for path, (span,) in sorted(spans.items(), key=lambda each: each[1]):
        slot = slot_of(path)
        items = {index: path[: len(own) + 1] for index, own in enumerate(tags.lists) if slot[: len(own)] == own}
        quote = Quote(span, numbers[slot], tuple(index for index, item in items.items() if item not in opened))
        opened.update(items.values())
        places = [] if items else [each for each in _mentions(text, span, tags) if each != span]
        quotes.append(quote := replace(quote, share=1 / (1 + len(places))))
        others += (replace(quote, span=each) for each in places)
    return quotes + others


@dataclass(frozen=True)
class Targets:
    tags: np.ndarray  # [words]
    opens: np.ndarray  # [words, lists]
    shares: np.ndarray  # [words]


def targets_of(words: Sequence[Span], offset: int, quotes: Sequence[Quote], tags: TagSet) -> Targets:
    """Where quotes overlap, the earlier in `quotes` counts."""
    starts, ends = np.array(words).reshape(-1, 2).T + offset
    found = Targets(np.zeros(len(words), int), np.zeros((len(words), len(tags.lists)), bool), np.ones(len(words)))
    for quote in quotes:
        inside = np.flatnonzero((starts < quote.span[1]) & (ends > quote.span[0]))
        if inside.size and not found.tags[inside].any():
            found.tags[inside], found.shares[inside] = 2 * quote.slot + 2, quote.share
            found.tags[inside[0]], found.opens[inside[0], list(quote.opens)] = 2 * quote.slot + 1, True
    return found


def _mentions(text: str, span: Span, tags: TagSet) -> list[Span]:
    if tags.merges_spellings and len(lower := text.lower()) == len(text):
        text = lower
    return mentions(text, text[slice(*span)])


def _cuts_compound(text: str, quotes: Sequence[Quote]) -> bool:
    compounds = [found.span() for found in COMPOUND.finditer(text)]
    return any(start < edge < end for each in quotes for edge in each.span for start, end in compounds)


def _written(example: Example, schema: Schema) -> list[tuple[Path, str]]:
    return [(path, value) for path, value in leaves(example.written(schema)) if isinstance(value, str)]

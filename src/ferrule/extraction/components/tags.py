"""From a tag for each word to the quotes of a record, whatever model has scored the tags.

A slot is the path of a quote with 0 for every index, such as ("lines", 0, "price"). Tag 0 is for a word in no quote.
Slot number s has 2s + 1 for a quote's first word, and 2s + 2 for its others. After the tags, each list of objects has
one more output, which says whether a word opens one of its items.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import regex
from pydantic import BaseModel

from ferrule.extraction.fields import Shape
from ferrule.extraction.record import Path, Record, Span
from ferrule.extraction.schema import Schema

SOURCE = "spans"
COMPOUND = regex.compile(r"\p{L}+(?:[-'\u2019]\p{L}+)+")
_NO_LETTERS = regex.compile(r"[^\p{L}\p{N}]+")
_BOOSTS = (2, 4, 8, 16, 32)  # of a field's logits, until a quote is found for it


class TaggedWords(NamedTuple):
    text: str
    spans: Sequence[Span]
    logits: np.ndarray  # [words, tags]; they choose the tags
    probs: np.ndarray  # likewise; they score them
    opens: np.ndarray  # [words, lists]


class _Mention(NamedTuple):
    slot: Path
    quote: Record
    words: slice
    strength: float  # of its first word
    opens: frozenset[Path]  # the lists in which it opens an item


class TagSet(BaseModel, frozen=True, extra="forbid"):
    slots: tuple[Path, ...] = ()
    has_unique_quotes: bool = False
    keeps_compounds: bool = False  # no example's quote ends inside a word such as Anne-Marie
    merges_spellings: bool = False  # the examples list a name once, though a text has "Acme" and "ACME, Inc."

    @cached_property
    def lists(self) -> list[Path]:
        """Those whose items have parts."""
        return list(dict.fromkeys(slot[:at] for slot in self.slots for at in range(len(slot) - 1) if slot[at] == 0))

    @property
    def tag_count(self) -> int:
        return 2 * len(self.slots) + 1

    @property
    def names(self) -> list[str]:
        """Of all the outputs."""
        tags = [f"{kind}-{_name(slot)}" for slot in self.slots for kind in "BI"]
        return ["O", *tags, *(f"opens:{_name(path)}" for path in self.lists)]

    def tags_of(self, name: str) -> list[int]:
        return [2 * number + step for number, slot in enumerate(self.slots) if slot[0] == name for step in (1, 2)]

    def read(self, words: TaggedWords, names: Sequence[str], schema: Schema, insists: bool = False) -> Record:
        """A field that needs a value and has none is left unknown. If it `insists`, it first lowers its sights."""
        mentions, fields = self._mentions(words, words.logits), {}
        for name in names:
            tags, own = self.tags_of(name), [each for each in mentions if each.slot[0] == name]
            found = self._first_allowed(name, own, schema)
            for boost in _BOOSTS if insists else ():
                if found is None:
                    boosted = words.logits + boost * np.isin(np.arange(self.tag_count), tags)
                    own = [each for each in self._mentions(words, boosted) if each.slot[0] == name]
                    found = self._first_allowed(name, own, schema)
            if found:
                fields[name] = replace(found, score=self._score(found, own, words.probs[:, tags].sum(1)))
        return Record.of_fields(fields)

    def _mentions(self, words: TaggedWords, logits: np.ndarray) -> list[_Mention]:
        tags, mentions = likeliest_tags(logits), []
        chosen = words.probs[np.arange(len(tags)), tags]
        compounds = [found.span() for found in COMPOUND.finditer(words.text)] if self.keeps_compounds else []
        for first in map(int, np.flatnonzero(tags % 2)):
            end = first + 1
            while end < len(tags) and tags[end] == tags[first] + 1:
                end += 1
            span = _widened((words.spans[first][0], words.spans[end - 1][1]), compounds)
            quote = Record(words.text[slice(*span)], float(chosen[first:end].prod()), SOURCE, (span,))
            opens = frozenset(path for path, does in zip(self.lists, words.opens[first], strict=True) if does)
            mentions.append(_Mention(self.slots[tags[first] // 2], quote, slice(first, end), chosen[first], opens))
        return mentions

    def _first_allowed(self, name: str, mentions: list[_Mention], schema: Schema) -> Record | None:
        field = schema.fields[name]
        for reading in self._readings(name, mentions, schema) if mentions else ():
            if not reading.is_empty and schema.can_write(name, reading.data):
                return reading
        return Record(schema.whole({}, [name]).get(name), is_left_out=not field.empty) if field.may_be_missing else None

    def _readings(self, name: str, mentions: list[_Mention], schema: Schema) -> Iterator[Record]:
        """The fullest first."""
        field = schema.fields[name]
        shape = field.shape
        assert shape
        if not (shape.item or shape.members):
            yield from (each.quote for each in sorted(mentions, key=lambda each: -each.strength))
            return
        whole = _assembled(shape, (name,), mentions)
        if not shape.item:
            yield whole
            return
        items = list(whole.members.values())
        if not (shape.item.item or shape.item.members):
            if not self.has_unique_quotes:
                yield whole
            items = self._distinct(items)
        yield Record.of_items(items, 1)
        items = [item for item in items if schema.can_write(name, [item.data])]
        surest = sorted(range(len(items)), key=lambda index: -items[index].score)[: field.item_counts[1]]
        yield Record.of_items((items[index] for index in sorted(surest)), 1)

    def _distinct(self, quotes: list[Record]) -> list[Record]:
        """Of each value, the first mention; or of one with several spellings, the surest."""
        kept = list({each.data: each for each in reversed(quotes)}.values())
        if self.merges_spellings:
            surest, kept = {each.data: each for each in sorted(quotes, key=lambda each: each.score)}.values(), []
            for quote in sorted(surest, key=lambda each: -each.score):
                if not any(are_spellings(quote.data, other.data) for other in kept):
                    kept.append(quote)
        return sorted(kept, key=lambda each: each.spans)

    def _score(self, found: Record, mentions: list[_Mention], probs: np.ndarray) -> float:
        """That its quotes are right, and that no other word belongs to the field. A repeat may, or may not."""
        quotes, outside = [quote for _, quote in found.values()], (1 - probs).clip(0, 1)
        given = {quote.data.casefold() for quote in quotes}
        for mention in mentions:
            if mention.quote.data.casefold() in given:
                outside[mention.words] = 1
        return float(outside.prod() * np.prod([quote.score for quote in quotes]))


def are_spellings(one: str, other: str) -> bool:
    """Whether one stands in the other, by words and but for case and punctuation."""
    first, second = (f" {_NO_LETTERS.sub(' ', each.casefold()).strip() or each} " for each in (one, other))
    return first in second or second in first


def _assembled(shape: Shape, path: Path, mentions: list[_Mention]) -> Record:
    if shape.item:
        groups: list[list[_Mention]] = []
        for mention in mentions:
            if not groups or path in mention.opens or mention.slot == (*path, 0):
                groups.append([])
            groups[-1].append(mention)
        return Record.of_items((_assembled(shape.item, (*path, 0), group) for group in groups), 1)
    if not shape.members:
        return max(mentions, key=lambda each: each.strength).quote
    members = {}
    for key, member in shape.members.items():
        own = [each for each in mentions if each.slot[len(path)] == key]
        if own or member.item:
            members[key] = _assembled(member, (*path, key), own)
        elif member.takes_null:
            members[key] = Record(None)
    return Record.of_fields(members)


def _name(path: Path) -> str:
    return ".".join(step for step in path if isinstance(step, str))


def _widened(span: Span, compounds: Sequence[Span]) -> Span:
    start, end = span
    return (
        next((first for first, last in compounds if first < start < last), start),
        next((last for first, last in compounds if first < end < last), end),
    )


def likeliest_tags(scores: np.ndarray) -> np.ndarray:
    """Viterbi's algorithm, where a quote goes on only after it has begun."""
    best: np.ndarray = scores.argmax(1)
    before = np.concatenate([[0], best[:-1]])
    if ((best % 2 == 1) | (best == 0) | (best == before) | (best == before + 1)).all():
        return best
    steps = np.zeros((count := scores.shape[1], count))
    for inner in range(2, count, 2):
        steps[:, inner] = -np.inf
        steps[inner - 1 : inner + 1, inner] = 0
    totals, sources = scores[0] + steps[0], []
    for row in scores[1:]:
        options = totals[:, None] + steps
        sources.append(options.argmax(0))
        totals = options.max(0) + row
    tags = [totals.argmax()]
    for source in reversed(sources):
        tags.append(source[tags[-1]])
    return np.array(tags[::-1])

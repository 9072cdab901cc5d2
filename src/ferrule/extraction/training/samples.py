"""The windows that an encoder is trained on, pass by pass, with what it should make of each."""

from __future__ import annotations

import json
import random
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ferrule.extraction.components.tuned_encoder import TunedEncoder
from ferrule.extraction.evaluation.scores import fields_of, values_of
from ferrule.extraction.examples import Example
from ferrule.extraction.models.windows import tokenize
from ferrule.extraction.schema import Schema
from ferrule.extraction.training.targets import Quote, Targets, quotes_of, targets_of
from ferrule.model.vocabulary import Vocabulary


@dataclass(frozen=True)
class Sample:
    example: Example
    ids: list[int]
    text_rows: slice  # without the special tokens
    word_rows: np.ndarray
    targets: Targets  # of those words
    labels: dict[str, list[bool]]  # by field, for each label


class Sampler:
    def __init__(
        self, examples: Sequence[Example], component: TunedEncoder, schema: Schema, vocabulary: Vocabulary
    ) -> None:
        self._examples, self._component, self._vocabulary = examples, component, vocabulary
        self._random = random.Random(0)
        self._quotes = [quotes_of(example, component.tags, schema) for example in examples]
        self._values = defaultdict[int, list[str]](list)  # by slot
        for example, quotes in zip(examples, self._quotes, strict=True):
            for slot, value in dict.fromkeys((each.slot, example.text[slice(*each.span)]) for each in quotes):
                self._values[slot].append(value)

    def one_pass(self, swapped_share: float, garbled_share: float) -> list[Sample]:
        """Of each example: the windows with a quote, and as many without."""
        chosen = []
        for example, quotes in zip(self._examples, self._quotes, strict=True):
            samples = self._samples(example, *self._swapped(example.text, quotes, swapped_share))
            blank = [each for each in samples if not each.targets.tags.any()]
            holding = [each for each in samples if each.targets.tags.any()]
            chosen += holding + self._random.sample(blank, min(len(blank), max(1, len(holding))))
        return [self._garbled(sample, garbled_share) for sample in chosen]

    def _garbled(self, sample: Sample, share: float) -> Sample:
        """With some random tokens, so that a model also learns a value by what stands around it."""
        ids = sample.ids.copy()
        for row in range(len(ids))[sample.text_rows]:
            if self._random.random() < share:
                token = self._random.randrange(self._vocabulary.size)
                ids[row] = ids[row] if token in self._vocabulary.special_ids else token
        return replace(sample, ids=ids)

    def _swapped(self, text: str, quotes: list[Quote], share: float) -> tuple[str, list[Quote]]:
        """With values from other examples for some of its own, so that a model cannot pair words with their text."""
        others: dict[tuple[int, str], str | None] = {}
        written, moved, position = "", [], 0
        for quote in _apart(quotes):
            value = text[slice(*quote.span)]
            other = self._random.choice(self._values[quote.slot]) if self._random.random() < share else None
            value = others.setdefault((quote.slot, value.lower()), other) or value
            written += text[position : quote.span[0]] + value
            moved.append(replace(quote, span=(len(written) - len(value), len(written))))
            position = quote.span[1]
        return written + text[position:], moved

    def _samples(self, example: Example, text: str, quotes: list[Quote]) -> list[Sample]:
        component, data = self._component, fields_of(example.data)
        tokenized = tokenize(text, self._vocabulary, component.window)
        targets, firsts = targets_of(tokenized.spans, 0, quotes, component.tags), tokenized.first_tokens
        stated = {name: set(map(json.dumps, values_of(data.get(name)))) for name in component.labels}
        labels = {name: [json.dumps(each) in stated[name] for each in own] for name, own in component.labels.items()}
        samples = []
        for window in tokenized.windows:
            own = slice(*np.searchsorted(firsts, [window.tokens.start, window.tokens.stop]))
            part = Targets(targets.tags[own], targets.opens[own], targets.shares[own])
            samples.append(Sample(example, window.ids, window.rows, window.row_of(firsts[own]), part, labels))
        return samples


def _apart(quotes: list[Quote]) -> list[Quote]:
    """In the order of the text, without any that overlaps an earlier one of the list."""
    kept: list[Quote] = []
    for quote in quotes:
        if all(quote.span[1] <= each.span[0] or each.span[1] <= quote.span[0] for each in kept):
            kept.append(quote)
    return sorted(kept, key=lambda quote: quote.span)

"""Fills quotes and labels in one pass of an encoder that has been trained whole for them.

For each token it has the outputs of its tag set, then a logit for each label, and last some features. Those are an
untrained projection of the token's state, and tell whether a text is like the examples.
"""

from __future__ import annotations

import asyncio
from functools import partial
from typing import Literal

import numpy as np
from pydantic import Field, JsonValue

from ferrule.extraction.components.component import Component, Context, Matrix
from ferrule.extraction.components.labels import chosen_labels
from ferrule.extraction.components.tags import TaggedWords, TagSet
from ferrule.extraction.document import Document
from ferrule.extraction.models.encoders import Encoders
from ferrule.extraction.models.windows import Tokenized
from ferrule.extraction.record import Record
from ferrule.extraction.schema import Schema
from ferrule.runners.pooling.activations import softmax

FEATURES = 64


class TunedEncoder(Component):
    kind: Literal["tuned_encoder"] = "tuned_encoder"
    checkpoint: str = Field(default="", exclude=True)  # a folder within the tuned one, wherever that is today
    tags: TagSet
    labels: dict[str, tuple[JsonValue, ...]]  # by field
    window: int  # in tokens
    examples: Matrix | None = Field(default=None, exclude=True)  # their features
    most_distance: float = 0  # from the nearest of them, for a text that is like them
    least_familiarity: float = 0  # of its words, likewise

    @property
    def output_names(self) -> list[str]:
        labels = [f"{name}={label}" for name, own in self.labels.items() for label in own]
        return [*self.tags.names, *labels, *(f"feature:{index}" for index in range(FEATURES))]

    def columns(self, name: str) -> slice:
        """Of a field's labels."""
        before = list(self.labels)[: list(self.labels).index(name)]
        start = len(self.tags.names) + sum(len(self.labels[each]) for each in before)
        return slice(start, start + len(self.labels[name]))

    async def load(self, encoders: Encoders) -> None:
        await encoders.tuned(self.checkpoint).classify_tokens("a", self.window)

    async def predict(self, document: Document, context: Context) -> Record:
        encoder = context.encoders.tuned(self.checkpoint)
        tokenized, outputs = await encoder.classify_tokens(document.text, self.window)
        read = partial(self._read, document.text, tokenized, outputs, context.schema)
        record = await asyncio.to_thread(read) if len(tokenized.windows) > 1 else read()
        is_near = self.examples is None or self.distances(self.features(tokenized, outputs)).min() <= self.most_distance
        return (
            record if is_near and await encoder.can_read(document.text, self.least_familiarity) else record.unfamiliar()
        )

    def features(self, tokenized: Tokenized, outputs: np.ndarray) -> np.ndarray:
        return np.asarray(outputs[tokenized.windows[0].tokens, -FEATURES:].mean(0))

    def distances(self, features: np.ndarray) -> np.ndarray:
        """From each example."""
        assert self.examples is not None
        return np.asarray(np.linalg.norm(self.examples - features, axis=1))

    def _read(self, text: str, tokenized: Tokenized, outputs: np.ndarray, schema: Schema) -> Record:
        fields: dict[str, Record] = {}
        if tagged := [name for name in self.fields if name not in self.labels]:
            logits, openings, _ = np.hsplit(
                outputs[tokenized.first_tokens], [self.tags.tag_count, len(self.tags.names)]
            )
            words = TaggedWords(text, tokenized.spans, logits, softmax(logits.astype(float)), openings > 0)
            fields |= self.tags.read(words, tagged, schema, insists=True).members
        for name in self.labels.keys() & self.fields:
            field, logits = schema.fields[name], outputs[:, self.columns(name)].astype(float)
            # One of several labels rests on a few words, and the only label on all of them.
            scores = np.logaddexp.reduce(logits) if field.is_list else logits.mean(0)
            threshold = 0 if field.is_list or field.may_be_missing else None
            fields |= chosen_labels(name, self.labels[name], scores, threshold, 1, schema).members
        return Record.of_fields(fields)

"""Chooses a field's labels from the text's embedding: one, several, or none of them."""

from __future__ import annotations

import asyncio
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal, Self

import numpy as np
import pydantic
from pydantic import JsonValue, model_validator

from ferrule.core.errors import TooLong
from ferrule.extraction.calibration import sigmoid
from ferrule.extraction.components.component import NOTHING, Component, Context, Matrix, Trained
from ferrule.extraction.document import Document
from ferrule.extraction.fields import Field
from ferrule.extraction.models.encoder import Encoder
from ferrule.extraction.record import Record
from ferrule.extraction.schema import Schema
from ferrule.runners.pooling.activations import softmax
from ferrule.tasks.decisions.encoders import COSINE_SCALE, RESEMBLANCE

SOURCE = "labels"
MANY_LABELS = 10  # a small model that writes its choice among so many is seldom right
_MOST_DECIDED = 20  # among more labels, its decision adds nothing to the encoder's
_COSINE_WEIGHT = 10  # beside the logarithm of its probability
_SPELLING_FEATURES = 2048


class LabelNames(Component):
    """Without examples: the labels whose names and descriptions the text resembles, and which the model decides for."""

    kind: Literal["label_names"] = "label_names"

    async def predict(self, document: Document, context: Context) -> Record:
        field = context.schema.fields[name := self.fields[0]]
        encoder = await context.encoders.reader_of(document.text)
        cosines = await encoder.embed_names(field.label_texts) @ (await encoder.embed([document]))[0]
        is_unlike = cosines.max() <= RESEMBLANCE
        if not (is_unlike and field.empty) and (probs := await _decided(field, document, context)):
            logits = np.log(np.maximum(probs, 1e-30)) + _COSINE_WEIGHT * cosines
            return chosen_labels(name, field.choices, logits, None, 1, context.schema)
        writes_anyway = not field.is_list and not all(each.has_topics for each in context.schema.fields.values())
        if is_unlike and (writes_anyway or len(field.choices) < MANY_LABELS):
            return NOTHING  # they may be details or take judgement, and be no topics
        threshold = RESEMBLANCE if field.is_list or field.empty else None
        return chosen_labels(name, field.choices, cosines, threshold, COSINE_SCALE, context.schema)


async def _decided(field: Field, document: Document, context: Context) -> list[float] | None:
    """The model's probability for each label, where that is worth a pass."""
    criteria = {name: description for name, _, description in (text.partition(": ") for text in field.label_texts)}
    if field.is_list or document.is_long or not len(criteria) == len(field.choices) <= _MOST_DECIDED:
        return None
    question = {"type": "choice", "instructions": field.topic, "criteria": criteria}
    try:
        return await context.backend.decide(document.text, question)
    except TooLong:
        return None


class Labels(Trained):
    fills_always = True

    kind: Literal["labels"] = "labels"
    labels: tuple[JsonValue, ...]
    scale: float  # turns scores into logits
    threshold: float | None = None  # a label must score more; None always chooses one
    spelling_share: float = 0  # of the features, beside the embedding
    # [labels, width]; a text's products with these are added to its scores
    names: Matrix | None = pydantic.Field(default=None, exclude=True)

    @model_validator(mode="after")
    def _fits(self) -> Self:
        self.require_outputs(len(self.labels))
        return self

    async def fill(self, document: Document, encoder: Encoder, schema: Schema) -> Record:
        embedding = await encoder.embed([document])
        (scores,) = await asyncio.to_thread(
            lambda: self.scores(label_features([document.text], embedding, self.spelling_share))
        )
        if self.names is not None:
            scores += self.names @ embedding[0]
        return chosen_labels(self.fields[0], self.labels, scores, self.threshold, self.scale, schema)


def chosen_labels(
    name: str, labels: Sequence[JsonValue], scores: np.ndarray, threshold: float | None, scale: float, schema: Schema
) -> Record:
    field = schema.fields[name]
    if field.is_list:
        assert threshold is not None
        probs, ranked = sigmoid((scores - threshold) * scale), np.argsort(-scores, kind="stable")
        chosen, others = np.split(ranked, [np.clip((scores > threshold).sum(), *field.item_counts)])
        items = [Record.of(labels[index], float(probs[index]), SOURCE) for index in chosen]
        return Record.of_fields(
            {name: Record.of_items(items, float(probs[chosen].prod() * (1 - probs[others]).prod()))}
        )
    probs = softmax(with_none(scores, threshold) * scale)
    label = Record.of([*labels, None][int(probs.argmax())], float(probs.max()), SOURCE)
    is_left_out, label_probs = (
        label.data is None and None not in field.labels,
        zip([*labels, None], probs.tolist(), strict=False),
    )
    return Record.of_fields({name: replace(label, is_left_out=is_left_out, label_probs=tuple(label_probs))})


def with_none(scores: np.ndarray, threshold: float | None) -> np.ndarray:
    """A last column stands for none of the labels."""
    return scores if threshold is None else np.insert(scores, scores.shape[-1], threshold, axis=-1)


def label_features(texts: Sequence[str], embeddings: np.ndarray, spelling_share: float) -> np.ndarray:
    """Runs of letters tell apart the words that the encoder does not know."""
    if not spelling_share:
        return embeddings
    from sklearn.feature_extraction.text import HashingVectorizer

    hasher = HashingVectorizer(analyzer="char_wb", ngram_range=(3, 5), n_features=_SPELLING_FEATURES, dtype=np.float32)
    spellings = hasher.transform([text.encode(errors="replace") for text in texts]).toarray()
    return np.hstack([embeddings * (1 - spelling_share) ** 0.5, spellings * spelling_share**0.5])

"""Chooses a field's labels from the text's embedding: one, several, or none of them."""

from __future__ import annotations

import asyncio
import json
from collections.abc import Sequence
from typing import Literal, Self

import numpy as np
import pydantic
from pydantic import JsonValue, model_validator

from ferrule.extraction.calibration import sigmoid
from ferrule.extraction.certainty import Certainty
from ferrule.extraction.components.component import (
    NOTHING,
    Component,
    Context,
    Matrix,
    Prediction,
    Trained,
    kernel,
)
from ferrule.extraction.fields import Field
from ferrule.extraction.models.encoder import Encoder
from ferrule.extraction.record import Path
from ferrule.extraction.schema import Schema
from ferrule.runners.pooling.activations import softmax

SOURCE = "labels"
MANY_LABELS = 10  # a small model that writes its choice among so many is seldom right
_RESEMBLANCE = 0.3  # the least cosine of a text and a label's name
_UNFITTED_SCALE = 20.0
_MOST_EXAMPLES = 3000  # fitting inverts a matrix with a row for each
_SHARPNESS, _RIDGE, _NAME_WEIGHT = 1.0, 0.03, 0.5
_SPELLING_SHARES, _SPELLING_FEATURES = (0.0, 0.3), 2048
_MOST_SPELLINGS = 10_000  # each field keeps its own, which would fill the memory
_SCALES, _THRESHOLDS = np.geomspace(1, 60, 40), np.arange(0.05, 1, 0.025)


class LabelNames(Component):
    """Without examples: the labels whose names and descriptions the text resembles."""

    kind: Literal["label_names"] = "label_names"

    async def predict(self, text: str, context: Context) -> Prediction:
        (name,), encoder = self.fields, await context.encoders.reader_of(text)
        field = context.schema.fields[name]
        cosines = await encoder.embed_names(field.label_texts) @ (await encoder.embed([text]))[0]
        if cosines.max() <= _RESEMBLANCE and _is_for_generator(text, field, context.schema):
            return NOTHING
        threshold = _RESEMBLANCE if field.is_list or field.empty else None
        return _chosen(name, field.choices, cosines, threshold, _UNFITTED_SCALE, context.schema)


def _is_for_generator(text: str, field: Field, schema: Schema) -> bool:
    """Of a text that resembles no label.

    Beside other fields, one of many labels may be a detail to copy, such as a country, and no topic.
    """
    if len(field.choices) < MANY_LABELS:
        return True
    is_named = any(str(label).casefold() in text.casefold() for label in field.choices)
    return len(schema.fields) > 1 and (is_named or field.may_be_missing)


class Labels(Trained):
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

    async def predict(self, text: str, context: Context) -> Prediction:
        if not await self.can_read(text, context):
            return NOTHING
        embedding = await context.encoders.named(self.encoder).embed([text])
        (scores,) = await asyncio.to_thread(lambda: self.scores(_features([text], embedding, self.spelling_share)))
        if self.names is not None:
            scores += self.names @ embedding[0]
        return _chosen(self.fields[0], self.labels, scores, self.threshold, self.scale, context.schema)


def _chosen(
    name: str, labels: Sequence[JsonValue], scores: np.ndarray, threshold: float | None, scale: float, schema: Schema
) -> Prediction:
    field = schema.fields[name]
    value: JsonValue
    if field.is_list:
        assert threshold is not None
        probs, ranked = sigmoid((scores - threshold) * scale), np.argsort(-scores, kind="stable")
        count = int(np.clip((scores > threshold).sum(), *field.item_counts))
        value, is_chosen = [labels[index] for index in ranked[:count]], np.isin(np.arange(len(labels)), ranked[:count])
        prob = float(np.where(is_chosen, probs, 1 - probs).prod())
        inner: dict[Path, float] = {(name, place): float(probs[index]) for place, index in enumerate(ranked[:count])}
        certainty = Certainty(prob, {name: prob}, inner=inner)
    else:
        probs = softmax(_with_none(scores, threshold) * scale)
        value, prob = [*labels, None][int(probs.argmax())], float(probs.max())
        certainty = Certainty(prob, {name: prob})
    data = {} if value is None and None not in field.labels else {name: value}
    return Prediction(data=data, sources={name: SOURCE}, certainty=certainty)


def _with_none(scores: np.ndarray, threshold: float | None) -> np.ndarray:
    """A last column stands for none of the labels."""
    return scores if threshold is None else np.insert(scores, scores.shape[-1], threshold, axis=-1)


def _features(texts: Sequence[str], embeddings: np.ndarray, spelling_share: float) -> np.ndarray:
    """Runs of letters tell apart the words that the encoder does not know."""
    if not spelling_share:
        return embeddings
    from sklearn.feature_extraction.text import HashingVectorizer

    hasher = HashingVectorizer(analyzer="char_wb", ngram_range=(3, 5), n_features=_SPELLING_FEATURES, dtype=np.float32)
    spellings = hasher.transform([text.encode(errors="replace") for text in texts]).toarray()
    return np.hstack([embeddings * (1 - spelling_share) ** 0.5, spellings * spelling_share**0.5])


async def fit_labels(
    name: str, schema: Schema, texts: Sequence[str], values: Sequence[JsonValue], encoder: Encoder
) -> Labels:
    """A label's name counts as one more example of it."""
    field, label_fields = schema.fields[name], sum(bool(each.choices) for each in schema.fields.values())
    kept = np.unique(np.linspace(0, len(texts) - 1, min(len(texts), _MOST_EXAMPLES)).round().astype(int))
    stated = [{json.dumps(each) for each in (value if isinstance(value, list) else [value])} for value in values]
    truth = np.array([[json.dumps(label) in stated[row] for label in field.choices] for row in kept])
    points = [texts[row] for row in kept]
    embeddings, names = await encoder.embed(points), np.zeros((len(field.choices), 0), np.float32)
    if field.label_texts:
        names = await encoder.embed_names(field.label_texts)
    fits = [
        await asyncio.to_thread(_fit, name, field, points, embeddings, names, truth, share, encoder.model)
        for share in (_SPELLING_SHARES if label_fields * len(kept) <= _MOST_SPELLINGS else [0.0])
    ]
    return max(fits, key=lambda fit: fit[1])[0]


def _fit(
    name: str,
    field: Field,
    texts: list[str],
    embeddings: np.ndarray,
    names: np.ndarray,
    truth: np.ndarray,
    spelling_share: float,
    encoder: str,
) -> tuple[Labels, float]:
    """With its F1 when each example is left out in turn, which scikit-learn's kernel ridge does not give."""
    points, targets, prior = _features(texts, embeddings, spelling_share), truth.astype(float), 0
    if names.size:
        points = np.vstack([points, _features(field.label_texts, names, spelling_share)])
        targets, prior = np.vstack([targets, np.eye(len(names))]), embeddings @ names.T * _NAME_WEIGHT
    inverse = np.linalg.inv(kernel(points, points, _SHARPNESS).astype(float) + _RIDGE * np.eye(len(points)))
    weights = inverse @ targets
    left_out = (targets - weights / np.diag(inverse)[:, None])[: len(truth)] + prior
    is_candidate = field.is_list | (left_out == left_out.max(1, keepdims=True))

    def f1(threshold: float | None) -> float:
        chosen = is_candidate if threshold is None else is_candidate & (left_out > threshold)
        return float(2 * (chosen & truth).sum() / max(chosen.sum() + truth.sum(), 1))

    threshold = None
    if field.is_list or field.may_be_missing:
        scores = np.array([f1(each) for each in _THRESHOLDS])
        threshold = float(np.median(_THRESHOLDS[scores == scores.max()]))

    def likelihood(scale: float) -> float:
        if field.is_list and threshold is not None:
            probs = np.abs(~truth - sigmoid((left_out - threshold) * scale))
        else:
            is_right = truth if threshold is None else np.column_stack([truth, ~truth.any(1)])
            probs = softmax(_with_none(left_out, threshold) * scale)[is_right]
        return float(np.log(probs + 1e-9).sum())

    labels = Labels(
        fields=(name,),
        encoder=encoder,
        sharpness=_SHARPNESS,
        vectors=points,
        weights=weights.astype(np.float32),
        labels=field.choices,
        scale=float(max(_SCALES, key=likelihood)),
        threshold=threshold,
        spelling_share=spelling_share,
        names=names * _NAME_WEIGHT if names.size else None,
    )
    return labels, f1(threshold)

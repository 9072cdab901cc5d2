"""Fits a field's labels to examples."""

from __future__ import annotations

import asyncio
import json
from collections.abc import Sequence

import numpy as np

from ferrule.extraction.calibration import sigmoid
from ferrule.extraction.components.component import kernel
from ferrule.extraction.components.labels import Labels, label_features, with_none
from ferrule.extraction.evaluation.scores import fields_of, values_of
from ferrule.extraction.examples import Example
from ferrule.extraction.fields import Field
from ferrule.extraction.models.encoder import Encoder
from ferrule.extraction.schema import Schema
from ferrule.extraction.training.held_out import is_clearly_better
from ferrule.runners.pooling.activations import softmax

_MOST_EXAMPLES = 3000  # fitting inverts a matrix with a row for each
_SHARPNESS, _RIDGE, _NAME_WEIGHT = 1.0, 0.03, 0.5
_SPELLING_SHARES = (0.0, 0.3)
_MOST_SPELLINGS = 10_000  # each field keeps its own, which would fill the memory
_SCALES, _THRESHOLDS = np.geomspace(1, 60, 40), np.arange(0.05, 1, 0.025)


async def fit_labels(name: str, examples: Sequence[Example], schema: Schema, encoder: Encoder) -> Labels:
    """A label's name counts as one more example of it."""
    field, label_fields = schema.fields[name], sum(bool(each.choices) for each in schema.fields.values())
    kept = [examples[row] for row in np.linspace(0, len(examples) - 1, min(len(examples), _MOST_EXAMPLES), dtype=int)]
    stated = [set(map(json.dumps, values_of(fields_of(example.data).get(name)))) for example in kept]
    truth = np.array([[json.dumps(label) in own for label in field.choices] for own in stated])
    points, embeddings = [example.text for example in kept], await encoder.embed([each.document for each in kept])
    names = np.zeros((len(field.choices), 0), np.float32)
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
    points, targets, prior = label_features(texts, embeddings, spelling_share), truth.astype(float), 0
    if names.size:
        points = np.vstack([points, label_features(field.label_texts, names, spelling_share)])
        targets, prior = np.vstack([targets, np.eye(len(names))]), embeddings @ names.T * _NAME_WEIGHT
    inverse = np.linalg.inv(kernel(points, points, _SHARPNESS).astype(float) + _RIDGE * np.eye(len(points)))
    weights = inverse @ targets
    left_out = (targets - weights / np.diag(inverse)[:, None])[: len(truth)] + prior
    threshold, f1 = _threshold(field, left_out, truth)

    def likelihood(scale: float) -> float:
        if field.is_list and threshold is not None:
            probs = np.abs(~truth - sigmoid((left_out - threshold) * scale))
        else:
            is_right = truth if threshold is None else np.column_stack([truth, ~truth.any(1)])
            probs = softmax(with_none(left_out, threshold) * scale)[is_right]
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
    return labels, f1


def _threshold(field: Field, scores: np.ndarray, truth: np.ndarray) -> tuple[float | None, float]:
    """With the best F1 that any gives."""
    is_candidate = field.is_list | (scores == scores.max(1, keepdims=True))
    thresholds = _THRESHOLDS if field.is_list or field.may_be_missing else np.array([-np.inf])
    choices = [is_candidate & (scores > each) for each in thresholds]
    f1s = merits = np.array([2 * (chosen & truth).sum() / max(chosen.sum() + truth.sum(), 1) for chosen in choices])
    if len(thresholds) == 1:
        return None, float(f1s[0])
    if not field.is_list and 0 < (is_none := ~truth.any(1)).sum() < len(truth):
        # Examples seldom have as many texts of no label as a job has. So those count as much as all the others, among
        # the thresholds that are not clearly worse on the examples as they are.
        wrong = [(chosen != truth).any(1).astype(int) for chosen in choices]
        errors = [
            2 if is_clearly_better(wrong[f1s.argmax()], own) else own[is_none].mean() + own[~is_none].mean()
            for own in wrong
        ]
        merits = -np.array(errors)
    return float(np.median(thresholds[merits == merits.max()])), float(f1s.max())

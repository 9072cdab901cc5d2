"""Chooses a field's label from the text's embedding. Among many labels this is right far more often than generation."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from pydantic import JsonValue

from ferrule.core.types import Floats

_MOST_EXAMPLES = 5000  # fitting inverts a matrix with a row for each
_KERNEL_SHARPNESS, _RIDGE = 2.0, 0.1
_SCALES = np.geomspace(1, 60, 40)
_UNFITTED_SCALE = 12.0


@dataclass(frozen=True, eq=False)
class Head:
    """Kernel ridge regression from unit vectors to labels."""

    labels: tuple[JsonValue, ...]
    vectors: Floats  # [points, width]
    weights: Floats  # [points, labels]
    scale: float  # turns scores into logits

    def choose(self, vector: Floats) -> tuple[JsonValue, float]:
        """The likeliest label, and its probability."""
        (probs,) = softmax(kernel(vector[None], self.vectors) @ self.weights * self.scale)
        return self.labels[int(probs.argmax())], float(probs.max())


@dataclass(frozen=True)
class Fit:
    head: Head
    accuracy: float | None  # on each example, when it is left out


def label_text(label: JsonValue) -> str | None:
    """A label's name as words. It counts as one more example of that label."""
    if not isinstance(label, str) or not any(map(str.isalpha, label)):
        return None
    return re.sub(r"[_\W]+|(?<=[a-z])(?=[A-Z])", " ", label).strip()


def fit_head(labels: Sequence[JsonValue], names: Floats, vectors: Floats, classes: Sequence[int]) -> Fit:
    """`names` has a vector for each label that has a `label_text`, and `classes` each example's place in `labels`."""
    kept = np.unique(np.linspace(0, len(classes) - 1, min(len(classes), _MOST_EXAMPLES)).round().astype(int))
    truth = np.array(classes, int)[kept]
    named = [index for index, label in enumerate(labels) if label_text(label)]
    points = np.concatenate([vectors[kept].reshape(-1, vectors.shape[1]), names]).astype(np.float64)
    targets = np.eye(len(labels))[[*truth, *named]]
    inverse = np.linalg.inv(kernel(points, points) + _RIDGE * np.eye(len(points)))
    weights = inverse @ targets
    scale, accuracy = _UNFITTED_SCALE, None
    if len(truth):
        left_out = (targets - weights / np.diag(inverse)[:, None])[: len(truth)]  # exact, with no refitting
        losses = [-np.log(softmax(left_out * each)[np.arange(len(truth)), truth] + 1e-9).sum() for each in _SCALES]
        scale, accuracy = float(_SCALES[np.argmin(losses)]), float((left_out.argmax(1) == truth).mean())
    return Fit(Head(tuple(labels), points.astype(np.float32), weights.astype(np.float32), scale), accuracy)


def kernel(rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    return np.asarray(np.exp(_KERNEL_SHARPNESS * (rows @ columns.T - 1)))


def softmax(logits: np.ndarray) -> np.ndarray:
    odds = np.exp(logits - logits.max(1, keepdims=True))
    return np.asarray(odds / odds.sum(1, keepdims=True))

"""From a text's logits to its classes' probabilities, or to its score."""

from __future__ import annotations

import numpy as np

from ferrule.core.request import Pooling
from ferrule.core.types import Floats, Json
from ferrule.model.abilities import Pooler
from ferrule.model.labels import read_labels


def sigmoid(values: Floats) -> Floats:
    return np.exp(-np.logaddexp(0, -values))


class Classifier:
    longest = None  # its files set no limit below the model's own

    def __init__(self, config: Json) -> None:
        labels, problem = read_labels(config), config.get("problem_type")
        self.pooler = Pooler(tasks=("classify", "score")[: 1 + (len(labels) == 1)], width=len(labels), labels=labels)
        stated = (config.get("sentence_transformers") or {}).get("activation_fn")
        stated = stated or config.get("sbert_ce_default_activation_function")
        self._activates = not (str(stated).endswith("Identity") or problem == "regression")
        self._is_independent = len(labels) == 1 or problem == "multi_label_classification"

    def pool(self, logits: Floats, pooling: Pooling) -> Floats:
        if not (self._activates if pooling.activates is None else pooling.activates):
            return logits
        if self._is_independent:
            return sigmoid(logits)
        weights: Floats = np.exp(logits - logits.max())
        weights /= weights.sum()
        return weights

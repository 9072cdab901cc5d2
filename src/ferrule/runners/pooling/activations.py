"""PyTorch's activations, by the names under which sentence-transformers saves them."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from ferrule.core.types import Floats


def softmax(logits: Floats) -> Floats:
    weights: Floats = np.exp(logits - logits.max(-1, keepdims=True))
    weights /= weights.sum(-1, keepdims=True)
    return weights


ACTIVATIONS: dict[str, Callable[[Floats], Floats]] = {
    "Identity": lambda values: values,
    "Tanh": np.tanh,
    "ReLU": lambda values: np.maximum(values, 0),
    "Sigmoid": lambda values: np.exp(-np.logaddexp(0, -values)),
    "Softmax": softmax,
}

"""How alike rows of embeddings are, by sentence-transformers' names. A distance counts negatively."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from ferrule.core.types import Floats


def normalized(values: Floats) -> Floats:
    lengths: Floats = np.maximum(np.sqrt((values * values).sum(-1, keepdims=True)), 1e-12)
    return values / lengths


SIMILARITIES: dict[str, Callable[[Floats, Floats], Floats]] = {
    "cosine": lambda these, those: (normalized(these) * normalized(those)).sum(-1),
    **dict.fromkeys(("dot", "dot_product"), lambda these, those: (these * those).sum(-1)),
    "euclidean": lambda these, those: -np.sqrt(np.square(these - those).sum(-1)),
    "manhattan": lambda these, those: -np.abs(these - those).sum(-1),
}

"""What a pooling model tells apart, and the names of its classes."""

from __future__ import annotations

from typing import Literal

from ferrule.core.errors import StartupError, brief
from ferrule.core.types import Json

PoolingTask = Literal["embed", "classify", "token_classify"]


def pooling_task(architecture: str) -> PoolingTask:
    if architecture.endswith("ForTokenClassification"):
        return "token_classify"
    return "classify" if architecture.endswith("ForSequenceClassification") else "embed"


def read_labels(config: Json) -> tuple[str, ...]:
    named, count = config.get("id2label"), config.get("num_labels", 2)
    if not named:
        if not isinstance(count, int) or not 0 < count < 2**24:
            raise StartupError(f"config.json has {brief(count)} for num_labels; it needs a positive whole number.")
        return tuple(f"LABEL_{index}" for index in range(count))
    labels = {str(index): str(label) for index, label in named.items()} if isinstance(named, dict) else {}
    if not labels or any(str(index) not in labels for index in range(len(labels))):
        raise StartupError(f"config.json has {brief(named)} for id2label; it needs a name for each class, from 0 up.")
    return tuple(labels[str(index)] for index in range(len(labels)))

"""Scores pairs of texts: with a cross-encoder, or as the cosine of two embeddings."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ferrule.admission.request_input import RequestInput
from ferrule.core.errors import Refusal, brief
from ferrule.core.types import Floats
from ferrule.model.abilities import Pooler


class Pairs:
    """One query goes with every document, and several go with one each."""

    def __init__(self, sides: dict[str, object], template: RequestInput, pooler: Pooler | None) -> None:
        """`sides` holds the queries and then the documents, by the caller's names for them."""
        (first, queries), (second, documents) = ((name, _texts(name, value)) for name, value in sides.items())
        if len(queries) not in (1, len(documents)):
            raise Refusal(first, f"holds {len(queries)} texts; give one, or as many as {second} holds")
        self.documents = documents
        self._queries = len(queries)
        self._by_cosine = pooler is not None and "embed" in pooler.tasks

        def request_input(name: str, task: str, prompt: str, pair: str | None = None) -> RequestInput:
            spelling = {**template.spelling, "prompt": name, "task": "model"}
            return replace(template, task=task, prompt=prompt, pair=pair, spelling=spelling)

        if self._by_cosine:
            self.inputs = [request_input(first, "embed", text) for text in queries]
            self.inputs += [request_input(second, "embed", text) for text in documents]
        else:
            self.inputs = [
                request_input(second, "score", queries[i % len(queries)], text) for i, text in enumerate(documents)
            ]

    def scores(self, pooled: Sequence[Floats]) -> list[float]:
        if not self._by_cosine:
            return [float(each[0]) for each in pooled]
        units = np.stack([each / max(float(np.linalg.norm(each)), 1e-12) for each in pooled])
        return list(map(float, (units[: self._queries] * units[self._queries :]).sum(axis=1)))


def _texts(name: str, value: object) -> list[str]:
    texts = [value] if isinstance(value, str) else value
    if not isinstance(texts, list | tuple) or not texts or not all(isinstance(each, str) for each in texts):
        raise Refusal(name, f"should be a text or a list of texts, but is {brief(value)}")
    return list(texts)

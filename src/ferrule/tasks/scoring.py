"""Scores pairs of texts: with a cross-encoder, or by how alike their embeddings are."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ferrule.admission.request_input import RequestInput
from ferrule.core.errors import Refusal, brief
from ferrule.core.params import with_fields
from ferrule.core.types import Floats
from ferrule.model.abilities import Pooler
from ferrule.runners.pooling.similarity import SIMILARITIES

_OF_QUERIES, _OF_DOCUMENTS = ("query",), ("document", "passage", "corpus")  # sentence-transformers' names of prompts


class Pairs:
    """One query goes with every document, and several go with one each."""

    def __init__(self, sides: dict[str, object], template: RequestInput, pooler: Pooler | None) -> None:
        """`sides` holds the queries and then the documents, by the caller's names for them."""
        (first, queries), (second, documents) = ((name, _texts(name, value)) for name, value in sides.items())
        if len(queries) not in (1, len(documents)):
            raise Refusal(first, f"holds {len(queries)} texts; give one, or as many as {second} holds")
        self.documents = documents
        self._queries = len(queries)
        self._similarity = SIMILARITIES[pooler.similarity] if pooler and "embed" in pooler.tasks else None

        def request_input(name: str, task: str, prompt: str, pair: str | None = None) -> RequestInput:
            spelling = {**template.spelling, "prompt": name, "task": "model"}
            return replace(template, task=task, prompt=prompt, pair=pair, spelling=spelling)

        if pooler and self._similarity:
            self.inputs = [_prompted(request_input(first, "embed", text), _OF_QUERIES, pooler) for text in queries]
            self.inputs += [
                _prompted(request_input(second, "embed", text), _OF_DOCUMENTS, pooler) for text in documents
            ]
        else:
            self.inputs = [
                request_input(second, "score", queries[i % len(queries)], text) for i, text in enumerate(documents)
            ]

    def scores(self, pooled: Sequence[Floats]) -> list[float]:
        if not self._similarity:
            return [float(each[0]) for each in pooled]
        vectors = np.stack(pooled)
        return list(map(float, self._similarity(vectors[: self._queries], vectors[self._queries :])))


def _prompted(request_input: RequestInput, names: Sequence[str], pooler: Pooler) -> RequestInput:
    """With the first of these prompts that the model has, unless the caller has named one."""
    name = request_input.pooling.prompt_name or next(filter(pooler.prompts.get, names), None)
    return replace(request_input, pooling=with_fields(request_input.pooling, prompt_name=name))


def _texts(name: str, value: object) -> list[str]:
    texts = [value] if isinstance(value, str) else value
    if not isinstance(texts, list | tuple) or not texts or not all(isinstance(each, str) for each in texts):
        raise Refusal(name, f"should be a text or a list of texts, but is {brief(value)}")
    return list(texts)

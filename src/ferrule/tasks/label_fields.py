"""Which fields get a head, and fitting it."""

from __future__ import annotations

import json
from collections.abc import Collection, Sequence

import numpy as np
from pydantic import JsonValue

from ferrule.tasks.embedding_memo import EmbeddingMemo
from ferrule.tasks.examples import Example
from ferrule.tasks.heads import Fit, Head, fit_head, label_text
from ferrule.tasks.record_schema import RecordSchema

_MANY_LABELS = 10
_MANY_LABELS_UNTAUGHT = 20
_GOOD_HEAD = 0.8  # a head this accurate is used for few labels too


def are_many_topics(labels: Sequence[object]) -> bool:
    """Codes such as "USD" mean little to an encoder."""
    names = [label_text(label) if isinstance(label, str) else None for label in labels]
    return (
        len(names) >= _MANY_LABELS_UNTAUGHT and all(names) and sum(len(name or "") for name in names) > 5 * len(names)
    )


async def useful_heads(
    schema: RecordSchema, examples: Sequence[Example], memo: EmbeddingMemo | None
) -> dict[str, Head]:
    """For the fields that a head does better than the model."""
    heads = {}
    for name, field in schema.fields.items() if memo else ():
        values = [example.data.get(name, ...) for example in examples if isinstance(example.data, dict)]
        stated = [str(value).casefold() in each.text.casefold() for value, each in zip(values, examples, strict=True)]
        # A label that stands in the text, such as a currency, is a matter of copying, which the model does well.
        if memo is None or len(field.labels) < 2 or ... in values or sum(stated) > len(stated) / 2:
            continue
        fit = await _fit(name, field.labels, examples, memo)
        commonest = max(map(values.count, field.labels)) / len(values)
        if len(field.labels) >= _MANY_LABELS or (fit.accuracy or 0) >= max(_GOOD_HEAD, (1 + commonest) / 2):
            heads[name] = fit.head
    return heads


async def heads_for(
    names: Collection[str], schema: RecordSchema, examples: Sequence[Example], memo: EmbeddingMemo
) -> dict[str, Head]:
    return {name: (await _fit(name, schema.fields[name].labels, examples, memo)).head for name in names}


async def _fit(name: str, labels: Sequence[JsonValue], examples: Sequence[Example], memo: EmbeddingMemo) -> Fit:
    places = {json.dumps(label): index for index, label in enumerate(labels)}
    known = [
        (example.text, places[label])
        for example in examples
        if isinstance(example.data, dict) and (label := json.dumps(example.data.get(name))) in places
    ]
    vectors = await memo.embed([text for text, _ in known] + list(filter(None, map(label_text, labels))))
    examples_part, names_part = np.split(vectors, [len(known)])
    return fit_head(labels, names_part, examples_part, [index for _, index in known])

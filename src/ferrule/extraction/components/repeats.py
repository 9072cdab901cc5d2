"""An untaught model that finds nothing for a field tends to write another field's quote again."""

from __future__ import annotations

from collections import Counter

from ferrule.core.types import Json
from ferrule.extraction.certainty import SURE, Certainty
from ferrule.extraction.schema import Schema


def without_repeats(data: Json, certainty: Certainty, text: str, schema: Schema) -> tuple[Json, Certainty]:
    """A quote fills as many fields as it stands in the text. The surest keep it, and others that can be are emptied."""
    quoted = [name for name, value in data.items() if isinstance(value, str) and any(schema.quotes({name: value}))]
    uses, emptied = Counter[str](), Json()
    for name in sorted(quoted, key=certainty.of_field, reverse=True):
        uses[data[name]] += 1
        empty = schema.fields[name].empty if name in schema.fields else ()
        if empty and uses[data[name]] > text.count(data[name]) and certainty.of_field(name) < SURE:
            emptied[name] = empty[0]
    return data | emptied, certainty.overruled(emptied)

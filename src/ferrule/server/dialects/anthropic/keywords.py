"""Puts back the keywords that Anthropic's clients move into descriptions, as in "A name\\n\\n{maxLength: 40}"."""

from __future__ import annotations

import ast
import json
import re
from contextlib import suppress

from ferrule.admission.constraint_fields import as_source
from ferrule.constraints.schema.mistakes import ENFORCED
from ferrule.constraints.schema.subschemas import subschemas
from ferrule.core.quote import KEYWORD as QUOTE
from ferrule.core.quote import PARSE
from ferrule.core.types import Json

_KEY = re.compile(r"(?:^|, )([A-Za-z_$][\w-]{0,40}): ")
_TEXTS = ("pattern", "format", PARSE)  # the Python client writes these without quotes
_LONGEST, _MOST_KEYS = 10_000, 24


def with_moved_keywords(param: str, schema: object) -> object:
    source = as_source(param, schema)
    if '}"' not in source:
        return schema
    restored = json.loads(source)
    for _, part in subschemas(restored):
        part |= _moved(part.get("description")) | part
    return restored


def _moved(description: object) -> Json:
    if not (isinstance(description, str) and description.endswith("}")):
        return {}
    _, found, listed = f"\n\n{description[:-1]}".rpartition("\n\n{")
    keys = list(_KEY.finditer(listed)) if found and _KEY.match(listed) and len(listed) <= _LONGEST else []
    moved = {}
    for index, key in enumerate(keys[:_MOST_KEYS]):
        # A value may hold what looks like the next key.
        texts = [listed[key.end() : end] for end in (*(each.start() for each in keys[index + 1 : _MOST_KEYS]), None)]
        if key[1] == "pattern":
            texts.sort(key=lambda text: not text.rstrip('"').endswith("$"))
        values = (_value(key[1], text) for text in texts if key[1] in ENFORCED or key[1] == PARSE)
        if (value := next((value for value in values if value is not None), None)) is not None:
            moved[key[1]] = value
    return moved


def _value(keyword: str, text: str) -> object:
    """Python's client writes it as `str` does, and TypeScript's as JSON."""
    if keyword in _TEXTS and not text.startswith('"'):
        return text
    for read in (json.loads, ast.literal_eval):
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return json.loads(json.dumps(read(text), allow_nan=False))
    return text if keyword in (*_TEXTS, QUOTE) else None

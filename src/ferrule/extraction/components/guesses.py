"""Takes out what an untaught model writes only because it has nothing else to write."""

from __future__ import annotations

from collections import Counter
from itertools import takewhile

from ferrule.core.types import Json
from ferrule.extraction.record import Record
from ferrule.extraction.schema import Schema

SURE = 0.9  # a model that is this sure means it, as when one address is for both billing and shipping
LIKELY, _UNLIKELY = 0.5, 0.2


def without_repeats(record: Record, text: str, schema: Schema) -> Record:
    """A quote fills as many fields as it stands in the text. The surest keep it, and others that can be are emptied."""
    quoted = [path[0] for path, _ in schema.quotes(record.data) if len(path) == 1 and path[0] in schema.fields]
    uses, emptied = Counter[str](), Json()
    for name in sorted(map(str, quoted), key=lambda name: -record.members[name].score):
        quote, empty = record.members[name], schema.fields[name].empty
        uses[quote.data] += 1
        if empty and uses[quote.data] > text.count(quote.data) and quote.score < SURE:
            emptied[name] = empty[0]
    return record.overruled(emptied)


def without_rambling(record: Record, schema: Schema) -> Record:
    """A list of quotes ends before its first unlikely one."""
    fields = dict(record.members)
    for name, field in schema.fields.items():
        if field.lists_quotes and name in fields and len(items := list(fields[name].members.values())) > 1:
            kept = [items[0], *takewhile(lambda item: not item.score < _UNLIKELY, items[1:])]
            if len(kept) < len(items) and schema.can_write(name, [item.data for item in kept]):
                fields[name] = Record.of_items(kept, fields[name].score)
    return Record.of_fields(fields, record.score)

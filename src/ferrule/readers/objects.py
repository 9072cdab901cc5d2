"""JSON objects as rows: one a line, or the items of an array."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice

from ferrule.core.errors import StartupError, brief, first_line
from ferrule.readers.entries import MISSING, Entry, look_up, no_such_column, plain
from ferrule.readers.json_stream import DECODER, Item, ValueTooLong, nested_items, top_level_items
from ferrule.readers.source import Source

_OBJECTS_SAMPLED = 50
_DEEPEST_NAME = 4


class ObjectReader:
    def __init__(self, source: Source, kind: str) -> None:
        self._source, self._options, self._is_lines = source, source.options, kind == "jsonl"
        self._records = self._options.records
        self.text_columns: Sequence[str] = self._options.text_columns
        if self._records is None and self._options.format != "jsonl":
            self._find_records()
        sample = list(islice(self._objects(), _OBJECTS_SAMPLED))
        if len(keys := {key for each in sample for key in each}) == 1 and not self._options.columns:
            self.text_columns = list(keys)
        for name in (*self.text_columns, *self._options.keep) if sample else ():
            if all(look_up(each, name) is MISSING for each in self._objects()):
                names = dict.fromkeys(name for each in sample for name in _dotted_names(each))
                advice = ", or --records with the key of the list that holds the rows" if len(sample) == 1 else ""
                raise no_such_column(source.name, name, names, self._options, advice)
        if len(sample) == 1 and self._records is None and not self._options.format:
            self._check_is_one_row(sample[0])

    def __iter__(self) -> Iterator[Entry]:
        for item in self._items():
            place = f"line {item.line}"
            if item.fault:
                yield Entry(place, fault=item.fault)
            elif isinstance(item.value, dict):
                yield Entry(place, item.value)
            elif isinstance(item.value, str):
                yield Entry(place, {self.text_columns[0]: item.value})
            else:
                yield Entry(place, fault="it is no object")

    def _objects(self) -> Iterator[dict[str, object]]:
        return (item.value for item in self._items() if isinstance(item.value, dict))

    def _items(self) -> Iterator[Item]:
        if self._records is not None:
            return self._items_under(self._records)
        return self._lines() if self._is_lines else top_level_items(self._source)

    def _lines(self) -> Iterator[Item]:
        for line in self._source.lines():
            if line.fault:
                yield Item(line.number, None, line.fault)
            elif text := line.text.strip():
                try:
                    yield Item(line.number, DECODER.decode(text))
                except (ValueError, RecursionError) as error:
                    yield Item(line.number, None, f"it is not JSON: {first_line(error)}")

    def _items_under(self, wanted: str) -> Iterator[Item]:
        is_wanted: dict[str, bool] = {}
        for path, item in nested_items(self._source):
            if path not in is_wanted:
                is_wanted[path] = plain(path) == plain(wanted)
            if is_wanted[path]:
                yield item
        if not any(is_wanted.values()):
            raise StartupError(
                f"{self._source.name} has no rows under {wanted!r}; it has lists under {brief(list(is_wanted), 300)}."
            )

    def _find_records(self) -> None:
        """An API's export wraps its rows in one object, beside counts and links."""
        with suppress(ValueTooLong):
            match [item.value for item in islice(self._items(), 2)]:
                case [dict(only)] if not self._has_text(only):
                    pass
                case _:
                    return
        paths = list(dict.fromkeys(path for path, item in nested_items(self._source) if self._has_text(item.value)))
        if len(paths) > 1:
            raise StartupError(f"{self._source.name} has several lists; give --records with one of {brief(paths)}.")
        if paths:
            self._records = paths[0]
            self._source.notices.append(f"The rows of {self._source.name} are those under {paths[0]!r}.")

    def _has_text(self, value: object) -> bool:
        return all(look_up(value, name) is not MISSING for name in self.text_columns)

    def _check_is_one_row(self, only: Mapping[str, object]) -> None:
        for name in self.text_columns:
            if isinstance(value := look_up(only, name), list | dict) and len(value) > 1:
                rows = f"give --records {name}" if isinstance(value, list) else "export a list of objects"
                raise StartupError(
                    f"{self._source.name} is one object, with {len(value)} values under {name!r}; "
                    f"{rows} if those are the rows, or give --format json if they are one text."
                )


def _dotted_names(value: Mapping[str, object], depth: int = 1) -> Iterator[str]:
    for key, member in value.items():
        if isinstance(member, dict) and member and depth < _DEEPEST_NAME:
            yield from (f"{key}.{name}" for name in _dotted_names(member, depth + 1))
        else:
            yield key

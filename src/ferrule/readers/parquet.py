"""A Parquet file's rows, a batch at a time."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import pyarrow as pa
import pyarrow.parquet as pq

from ferrule.core.errors import StartupError, first_line
from ferrule.readers.entries import Entry, no_such_column, plain
from ferrule.readers.source import MEGABYTE, Source, check_size

BATCH_ROWS = 1024


class ParquetReader:
    def __init__(self, source: Source) -> None:
        self._source, options = source, source.options
        self.text_columns = options.text_columns
        with self._opened() as file:
            self.schema, groups = file.schema_arrow, map(file.metadata.row_group, range(file.num_row_groups))
            check_size(source.name, sum(group.total_byte_size for group in groups), options)
        paths = [path for field in self.schema for path in _paths(field)]
        wanted = [*self.text_columns, *options.keep]
        for name in wanted:
            if not any(_leads_into(name, path) for path in paths) and plain(name) not in map(plain, paths):
                raise no_such_column(source.name, name, paths, options)
        used = [
            own for own in self.schema.names if any(f"{plain(name)}.".startswith(f"{plain(own)}.") for name in wanted)
        ]
        self._columns = self.schema.names if options.reads_all_columns else used

    def __iter__(self) -> Iterator[Entry]:
        rows = (row for batch in self.batches(self._columns) for row in self._rows(batch))
        return (Entry(f"row {number}", row) for number, row in enumerate(rows, 1))

    def batches(self, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        with self._opened() as file:
            yield from file.iter_batches(BATCH_ROWS, columns=columns, use_threads=False)

    def _rows(self, batch: pa.RecordBatch) -> list[dict[str, object]]:
        with self._reading():
            columns = [
                (column.cast(pa.string()) if pa.types.is_temporal(column.type) else column).to_pylist()
                for column in batch.columns
            ]
            return [
                dict(zip(batch.schema.names, map(_as_json, row), strict=True)) for row in zip(*columns, strict=True)
            ]

    @contextmanager
    def _opened(self) -> Iterator[pq.ParquetFile]:
        with self._reading(), pq.ParquetFile(self._source.path, pre_buffer=False, buffer_size=MEGABYTE) as file:
            yield file

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (pa.ArrowException, OSError, ValueError, OverflowError) as error:
            raise StartupError(f"{self._source.name} is damaged, or is not Parquet ({first_line(error)}).") from None


def _paths(field: pa.Field) -> list[str]:
    """With a dot at the end of one that holds lists or maps, into which a name may lead."""
    if pa.types.is_struct(field.type):
        return [field.name, *(f"{field.name}.{path}" for member in field.type for path in _paths(member))]
    return [field.name, f"{field.name}."] if pa.types.is_nested(field.type) else [field.name]


def _leads_into(name: str, path: str) -> bool:
    return path.endswith(".") and plain(name).startswith(plain(path))


def _as_json(value: object) -> object:
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, float):
        return value if math.isfinite(value) else None  # pandas has NaN for a missing number
    if isinstance(value, dict):
        return {name: _as_json(member) for name, member in value.items()}
    if isinstance(value, list | tuple):
        return [_as_json(item) for item in value]
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)

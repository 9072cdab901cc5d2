"""A .parquet output, with a typed column for each key of a row."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import IO

import pyarrow as pa
import pyarrow.parquet as pq

from ferrule.batch.export import Export
from ferrule.batch.files import OutputFiles
from ferrule.core.types import Json
from ferrule.extraction.arrow import cell, record_type, type_of_values
from ferrule.extraction.task import Task
from ferrule.readers.parquet import BATCH_ROWS, ParquetReader
from ferrule.readers.rows import Rows

_TYPES = {"review": pa.bool_(), "calibrated": pa.bool_(), "confidence": pa.float64()}  # any other detail is a string
_GROUP_BYTES = 16 << 20


class Parquet(Export):
    def __init__(self, task: Task, rows: Rows, details: Sequence[str]) -> None:
        self._record, self._kept = record_type(task), rows.kept
        self._details = [(name, _TYPES.get(name, pa.string())) for name in details]
        self._input = rows.reader if isinstance(rows.reader, ParquetReader) else None
        self._copied = [name for name in self._kept if self._input and self._input.schema.names.count(name) == 1]

    def check(self, data: object) -> None:
        cell(data, self._record)

    def render(self, files: OutputFiles, file: IO[bytes]) -> None:
        kept, results = self._kept_types(files.rows), self._results(files.rows)
        own = [
            ("row", pa.int64()),
            ("status", pa.string()),
            ("data", self._record),
            ("warnings", pa.list_(pa.string())),
            *self._details,
        ]
        fields = [*own[:2], *([("input", pa.struct(kept))] if kept else []), *own[2:]]
        with pq.ParquetWriter(file, pa.schema(fields), compression="zstd") as writer:
            group, size = list[pa.RecordBatch](), 0
            for copied, rows in self._batches(results):
                columns = {name: pa.array([cell(row.get(name), kind) for row in rows], kind) for name, kind in own}
                if kept:
                    inputs = [
                        copied[name]
                        if name in self._copied
                        else pa.array([cell(row["input"].get(name), kind) for row in rows], kind)
                        for name, kind in kept.items()
                    ]
                    columns["input"] = pa.StructArray.from_arrays(inputs, list(kept))
                group.append(pa.record_batch([columns[name] for name, _ in fields], pa.schema(fields)))
                if (size := size + group[-1].nbytes) > _GROUP_BYTES:
                    writer.write_table(pa.Table.from_batches(group))
                    group, size = [], 0
            if group:
                writer.write_table(pa.Table.from_batches(group))

    def _results(self, path: Path) -> Iterator[Json]:
        with path.open("rb") as file:
            yield from map(json.loads, file)

    def _batches(self, results: Iterator[Json]) -> Iterator[tuple[pa.RecordBatch, list[Json]]]:
        """Each with the input's own columns, which keep their types."""
        if self._input and self._copied:
            return ((batch, list(islice(results, len(batch)))) for batch in self._input.batches(self._copied))
        return ((None, rows) for rows in iter(lambda: list(islice(results, BATCH_ROWS)), []))

    def _kept_types(self, path: Path) -> dict[str, pa.DataType]:
        seen: dict[str, set[type]] = {name: set() for name in self._kept if name not in self._copied}
        for result in self._results(path) if seen else ():
            for name, types in seen.items():
                value = result["input"].get(name)
                types.add(str if isinstance(value, int) and abs(value) > 1 << 53 else type(value))
        own = {field.name: field.type for field in self._input.schema} if self._input else {}
        return {name: type_of_values(seen[name]) if name in seen else own[name] for name in self._kept}

"""Where the records go, in which format, and whether an earlier job goes on there."""

from __future__ import annotations

import os
import stat
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from ferrule.batch.columns import Columns, Items
from ferrule.batch.details import Details
from ferrule.batch.files import OutputFiles, has_content
from ferrule.batch.ledger import Ledger, Watcher, resumed, state_to_resume
from ferrule.batch.results import Csv, JsonArray, JsonLines
from ferrule.batch.state import State, schema_digest
from ferrule.batch.workbook import Workbook
from ferrule.core.errors import StartupError, require_extra
from ferrule.core.types import Json
from ferrule.extraction.task import Task
from ferrule.readers.options import ReadOptions
from ferrule.readers.rows import Rows

_BY_SUFFIX = {".csv": "csv", ".json": "json", ".xlsx": "xlsx", ".parquet": "parquet"}
_EXPORTED = ("xlsx", "parquet")
_UNWRITTEN_SUFFIXES = (".xls", ".xlsm", ".ods", ".tsv", ".gz", ".zip")


class Output:
    """Making one changes no file. `name` is "-" for standard output."""

    def __init__(
        self, name: str, kind: str | None, task: Task, inputs: Sequence[os.stat_result], retries: bool, overwrites: bool
    ) -> None:
        self._name, self._task, self._retries, self._overwrites = name, task, retries, overwrites
        path = Path(name)
        if not kind and path.suffix.lower() in _UNWRITTEN_SUFFIXES:
            raise StartupError(
                f"The output cannot be {path.suffix}; name a .jsonl, .json, .csv, .xlsx or .parquet file."
            )
        self._kind = kind or _BY_SUFFIX.get(path.suffix.lower(), "jsonl")
        if self._kind == "parquet":
            require_extra("tables", "Parquet", "pyarrow")
        self._files: OutputFiles | None = None
        self.begun: State | None = None
        if name == "-" or (path.exists() and not path.is_file()):
            self._check_stream(inputs)
            return
        self._files = OutputFiles(path, self._kind in _EXPORTED)
        self._files.check_apart_from(inputs)
        self.begun = state_to_resume(self._files, task, overwrites)
        self._kind = kind or self._default("output_format") or self._kind

    @property
    def model(self) -> str | None:
        """That of a job under way."""
        return self.begun.method.get("model") if self.begun else None

    @property
    def is_resumable(self) -> bool:
        return self._files is not None

    @property
    def replaces_rows(self) -> bool:
        return self._overwrites and self._files is not None and has_content(self._files.output)

    def reading(self, options: ReadOptions) -> ReadOptions:
        stated = {name: getattr(options, name) or self._default(name) for name in ("encoding", "format", "quoting")}
        return replace(options, **stated)

    def form(self, rows: Rows, total: int, details: Details | None, row_per: str | None) -> JsonLines:
        if row_per is not None and self._kind not in ("csv", "xlsx"):
            raise StartupError("--row-per is for tables; name a .csv or .xlsx output.")
        marks = details.marks if details else []
        if self._kind == "parquet":
            from ferrule.batch.parquet import Parquet

            return Parquet(self._task, rows, [*marks, "fields", "values"] if details else [])
        items = None if row_per is None else Items.of(self._task.record, row_per)
        columns = Columns(self._task.schema, rows.kept, marks, items)
        if self._kind == "xlsx":
            return Workbook(columns, total)
        return Csv(columns) if self._kind == "csv" else JsonArray(total) if self._kind == "json" else JsonLines()

    @contextmanager
    def ledger(
        self, form: JsonLines, rows: Rows, method: Json, details: Details | None, watch: Watcher | None
    ) -> Iterator[Ledger]:
        if self._files is None:
            is_standard = self._name == "-"
            with open(sys.stdout.fileno() if is_standard else self._name, "wb", closefd=not is_standard) as file:
                yield Ledger(file, watch)
            return
        options = rows.source.options
        origin = {
            "input": rows.source.sha256,
            "content_of_large_files": rows.source.large_files_sha256,
            "schema": schema_digest(self._task.schema),
            "input_format": rows.format,
            "encoding": options.encoding or "utf-8",
            "choice_of_columns": [list(options.columns), list(options.keep)],
            "output_format": self._kind,
            **{name: getattr(options, name) for name in ("quoting", "header_line", "sheet", "records")},
            # None without the flags, which is what a state that lacks these keys reads as.
            "use_of_details": True if details else None,
            "use_of_row_per": form.row_per,
            "review_threshold": details.review_below if details else None,
            "precision": details.precision if details else None,
            "use_of_a_teacher": True if details and details.has_teacher else None,
        }
        state = State(origin=origin, method=method)
        find_begun = partial(state_to_resume, self._files, self._task, self._overwrites)
        with resumed(self._files, form, state, find_begun, self._retries, watch) as ledger:
            yield ledger

    def _default(self, name: str) -> Any:
        return self.begun.defaults.get(name) if self.begun else None

    def _check_stream(self, inputs: Sequence[os.stat_result]) -> None:
        if self._retries or self._kind in _EXPORTED:
            raise StartupError(
                f"{'--retry-failed' if self._retries else f'The format {self._kind}'} needs an output file."
            )
        if self._name == "-":
            own = os.fstat(sys.stdout.fileno())
            if stat.S_ISREG(own.st_mode) and any(os.path.samestat(own, given) for given in inputs):
                raise StartupError("Standard output goes to an input; choose another output.")

"""What a user can say about an input."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

FORMATS = ("csv", "tsv", "jsonl", "json", "xlsx", "parquet", "pdf", "document", "text")
QUOTINGS = ("double", "backslash", "none")
USUAL_COLUMN = "text"
DEFAULT_MAX_INPUT_MB = 4096


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    columns: Sequence[str] = ()  # those that hold the text
    keep: Sequence[str] = ()  # others that must be there
    format: str | None = None
    encoding: str | None = None
    quoting: str | None = None
    header_line: int | None = None
    sheet: str | None = None
    records: str | None = None
    max_input_mb: int = DEFAULT_MAX_INPUT_MB
    reads_all_columns: bool = False  # otherwise a format may leave out those that are not named
    recognised_pages: Path | None = None  # a folder that keeps them

    @property
    def text_columns(self) -> Sequence[str]:
        return self.columns or [USUAL_COLUMN]

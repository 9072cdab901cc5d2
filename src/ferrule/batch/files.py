"""The files of one output, and that none of them is anything else.

OUTPUT.state   what it was made from
OUTPUT.retry   while failed rows are tried again: the new rows, which replace the old once they are whole
OUTPUT.rows    for a workbook or Parquet, which cannot be written row by row: its rows as JSON Lines
"""

from __future__ import annotations

import os
import shutil
import stat
from collections.abc import Iterable
from pathlib import Path
from typing import IO

from ferrule.core.errors import StartupError


class OutputFiles:
    def __init__(self, output: Path, is_exported: bool = False) -> None:
        self.output, self.state, self.retry = output, beside(output, ".state"), beside(output, ".retry")
        self.rows = beside(output, ".rows") if is_exported else output

    def check_apart_from(self, inputs: Iterable[os.stat_result]) -> None:
        """By identity, so that neither a link nor a redirection hides a clash."""
        for given in inputs:
            for path in (self.output, self.state, self.retry, self.rows):
                if path.exists() and os.path.samestat(path.stat(), given):
                    role = "" if path == self.output else f", and writing {self.output} needs that name"
                    raise StartupError(f"{path} is an input too{role}; choose another output.")
            if stat.S_ISDIR(given.st_mode):
                parents = (*self.output.resolve().parents, *self.state.resolve().parents)
                if any(parent.exists() and os.path.samestat(parent.stat(), given) for parent in parents):
                    raise StartupError(f"{self.output} is inside the input folder; choose an output outside it.")

    def create(self, path: Path) -> None:
        """As private as the output is."""
        path.touch(stat.S_IMODE(self.output.stat().st_mode) | 0o600 if self.output.exists() else 0o666)


def beside(path: Path, suffix: str) -> Path:
    return path.with_name(path.name + suffix)


def beside_output(name: str, suffix: str) -> Path | None:
    """None if the output is a stream."""
    is_file = name != "-" and (os.path.isfile(name) or not os.path.exists(name))
    return Path(name + suffix) if is_file else None


def has_content(path: Path) -> bool:
    return path.exists() and path.stat().st_size > 0


def rewrite(path: Path, content: IO[bytes]) -> None:
    """In place, since a rename would lose the file's links, owner and mode."""
    with path.open("wb") as file:
        shutil.copyfileobj(content, file)
        file.flush()
        os.fsync(file.fileno())

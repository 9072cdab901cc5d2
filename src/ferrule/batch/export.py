"""An output that cannot be written row by row. Its rows are kept as JSON Lines, and it is made once they are whole."""

from __future__ import annotations

import hashlib
import tempfile
from abc import ABC, abstractmethod
from dataclasses import replace
from pathlib import Path
from typing import IO

from ferrule.batch.files import OutputFiles, has_content, rewrite
from ferrule.batch.results import JsonLines
from ferrule.batch.state import AFRESH, State
from ferrule.core.errors import StartupError


class Export(JsonLines, ABC):
    def claim(self, files: OutputFiles, state: State, is_resumed: bool) -> State:
        """Notes which file may be replaced, so that what a user has typed into one is never lost."""
        if is_resumed and state.workbook is not None:
            _check_unedited(files, state)
        return replace(state, workbook=_digest(files.output))

    def publish(self, files: OutputFiles, state: State) -> None:
        with tempfile.TemporaryFile(prefix="ferrule-") as file:
            self.render(files, file)
            file.seek(0)
            _check_unedited(files, state)
            replace(state, workbook=None).write(files)
            rewrite(files.output, file)
        replace(state, workbook=_digest(files.output)).write(files)

    @abstractmethod
    def render(self, files: OutputFiles, file: IO[bytes]) -> None: ...


def _digest(path: Path) -> str:
    if not has_content(path):
        return ""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _check_unedited(files: OutputFiles, state: State) -> None:
    if _digest(files.output) not in ("", state.workbook):
        raise StartupError(f"{files.output} has been edited since it was written; move it away, {AFRESH}.")

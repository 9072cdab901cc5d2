"""A folder of documents: one row a file."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Iterator
from pathlib import Path

from ferrule.core.errors import StartupError
from ferrule.readers.entries import Entry, no_such_column, plain
from ferrule.readers.options import USUAL_COLUMN, ReadOptions
from ferrule.readers.source import LONGEST_ROW, TOO_LONG, InputChanged, check_size, opened, unreadable

PATH_COLUMN = "path"
_MOST_FILES = 1_000_000
_LARGEST_FILE = 4 * LONGEST_ROW + 4  # bytes; no encoding makes a row of more
_CLUTTER = ("thumbs.db", "desktop.ini", "__macosx")


class Folder:
    """It is its own source and reader."""

    text_columns = (USUAL_COLUMN,)

    def __init__(self, name: str, options: ReadOptions) -> None:
        self.name, self.path, self.options = name, Path(name), options
        self.notices: list[str] = []
        for column in (*options.columns, *options.keep):
            if plain(column) not in (USUAL_COLUMN, PATH_COLUMN):
                raise no_such_column(name, column, (USUAL_COLUMN, PATH_COLUMN), options)
        self._digests = {path: _digest(self._read(path)) for path in self._list()}
        self.sha256 = hashlib.sha256(json.dumps(self._digests).encode()).hexdigest()

    def __iter__(self) -> Iterator[Entry]:
        for path, digest in self._digests.items():
            if _digest(entry := self._read(path)) != digest:
                raise InputChanged(str(self.path / path))
            yield entry
        if self._list() != list(self._digests):
            raise InputChanged(self.name)

    def check_unchanged(self) -> None:
        """Each file is checked as it is read."""

    def _list(self) -> list[str]:
        def refuse(error: OSError) -> None:
            raise unreadable(error.filename, error)

        paths, size = list[str](), 0
        for parent, folders, files in os.walk(self.path, onerror=refuse):
            folders[:] = filter(_is_document, folders)
            links = [name for name in folders if Path(parent, name).is_symlink()]  # not followed, but reported
            for path in (Path(parent, name) for name in (*filter(_is_document, files), *links)):
                paths.append(path.relative_to(self.path).as_posix())
                size += min(path.stat().st_size, _LARGEST_FILE) if os.path.isfile(path) else 0
            check_size(self.name, size, self.options)
            if len(paths) > _MOST_FILES:
                raise StartupError(f"{self.name} holds more than {_MOST_FILES} files; split it.")
        return sorted(paths)

    def _read(self, path: str) -> Entry:
        file, text = self.path / path, ""
        try:
            if not os.path.isfile(file):
                fault: str | None = "it is no plain file, nor a link to one"
            elif file.stat().st_size > _LARGEST_FILE:
                fault = TOO_LONG
            else:
                with opened(str(file.absolute()), self.options, "it") as source, source.text() as reader:
                    source.check_is_text()
                    text = reader.read(LONGEST_ROW + 1).lstrip("\ufeff").removesuffix("\x1a")
                    fault = TOO_LONG if len(text) > LONGEST_ROW else source.undecoded(text, 1)
        except StartupError as error:
            fault = str(error).removesuffix(".")
        return Entry(path, {PATH_COLUMN: path, USUAL_COLUMN: "" if fault else text}, fault)


def _is_document(name: str) -> bool:
    return not name.startswith(".") and name.lower() not in _CLUTTER


def _digest(entry: Entry) -> str:
    """Of the text alone, so that a reworded message does not make a folder another one."""
    return hashlib.sha256(str(entry.fields[USUAL_COLUMN]).encode(errors="surrogatepass")).hexdigest()

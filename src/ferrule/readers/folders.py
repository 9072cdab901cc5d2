"""Documents, alone or in a folder: one row a file."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Iterator
from pathlib import Path

from ferrule.core.errors import StartupError
from ferrule.readers.entries import Entry, no_such_column, plain
from ferrule.readers.options import USUAL_COLUMN, ReadOptions
from ferrule.readers.pdf import pdf_text
from ferrule.readers.source import LONGEST_ROW, PDF_MARK, TOO_LONG, InputChanged, Source, check_size, opened, unreadable

PATH_COLUMN = "path"
_MOST_FILES = 1_000_000
_LARGEST_FILE = 4 * LONGEST_ROW + 4  # bytes; no encoding makes a row of more
_CLUTTER = ("thumbs.db", "desktop.ini", "__macosx")


class PdfReader:
    text_columns = (USUAL_COLUMN,)

    def __init__(self, source: Source) -> None:
        _check_columns(source.name, source.options)
        self._entry = Entry("the document", {PATH_COLUMN: source.name, USUAL_COLUMN: pdf_text(source)})

    def __iter__(self) -> Iterator[Entry]:
        yield self._entry


class Folder:
    """It is its own source and reader."""

    text_columns = (USUAL_COLUMN,)

    def __init__(self, name: str, options: ReadOptions) -> None:
        self.name, self.path, self.options = name, Path(name), options
        self._notices: dict[str, list[str]] = {}
        _check_columns(name, options)
        self._digests = {path: _digest(self.path / path) for path in self._list()}
        self.sha256 = hashlib.sha256(json.dumps(self._digests).encode()).hexdigest()

    @property
    def notices(self) -> list[str]:
        return [f"{path}: {notice}" for path, notices in self._notices.items() for notice in notices]

    def __iter__(self) -> Iterator[Entry]:
        for path, digest in self._digests.items():
            entry = self._read(path)
            if _digest(self.path / path) != digest:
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
            elif _is_too_large(file):
                fault = TOO_LONG
            else:
                with opened(str(file.absolute()), self.options, "it") as source:
                    text = pdf_text(source) if is_pdf(source, path) else _plain_text(source)
                    fault = TOO_LONG if len(text) > LONGEST_ROW else source.undecoded(text, 1)
                    if source.notices:
                        self._notices[path] = source.notices
        except StartupError as error:
            fault = str(error).removesuffix(".")
        return Entry(path, {PATH_COLUMN: path, USUAL_COLUMN: "" if fault else text}, fault)


def _is_document(name: str) -> bool:
    return not name.startswith(".") and name.lower() not in _CLUTTER


def is_pdf(source: Source, name: str) -> bool:
    return source.head.startswith(PDF_MARK) or name.lower().endswith(".pdf")


def _check_columns(name: str, options: ReadOptions) -> None:
    for column in (*options.columns, *options.keep):
        if plain(column) not in (USUAL_COLUMN, PATH_COLUMN):
            raise no_such_column(name, column, (USUAL_COLUMN, PATH_COLUMN), options)


def _plain_text(source: Source) -> str:
    source.check_is_text()
    with source.text() as file:
        return file.read(LONGEST_ROW + 1).lstrip("\ufeff").removesuffix("\x1a")


def _is_too_large(file: Path) -> bool:
    """A PDF's size says nothing of its text's."""
    return file.stat().st_size > _LARGEST_FILE and file.suffix.lower() != ".pdf"


def _digest(file: Path) -> str | None:
    """Of its bytes, so that installing the PDF reader does not make a folder another one."""
    try:
        if not file.is_file() or _is_too_large(file):
            return None
        with file.open("rb") as content:
            return hashlib.file_digest(content, "sha256").hexdigest()
    except OSError:
        return None

"""Documents, alone or in a folder: one row a file."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Iterator, Mapping
from pathlib import Path

from ferrule.core.errors import StartupError
from ferrule.readers.documents.content import DocumentFile
from ferrule.readers.documents.kinds import HEAD, kind_of
from ferrule.readers.documents.limits import MOST_BYTES
from ferrule.readers.entries import Entry, no_such_column, plain
from ferrule.readers.options import USUAL_COLUMN, ReadOptions
from ferrule.readers.source import LONGEST_ROW, TOO_LONG, InputChanged, Source, check_size, opened, unreadable

PATH_COLUMN = "path"
_MOST_FILES = 1_000_000
_LARGEST_FILE = 4 * LONGEST_ROW + 4  # bytes; no encoding makes a row of more
_CLUTTER = ("thumbs.db", "desktop.ini", "__macosx")


class OneDocument:
    text_columns = (USUAL_COLUMN,)

    def __init__(self, source: Source) -> None:
        _check_columns(source.name, source.options)
        if kind_of(source.name, source.head) or source.options.format == "pdf":
            file = DocumentFile(source.name, source.path)
            self._entry = Entry(source.name, {PATH_COLUMN: source.name}, document=file)
        else:
            self._entry = _plain_text(source, source.name)

    def __iter__(self) -> Iterator[Entry]:
        yield self._entry


class Folder:
    """It is its own source and reader. A plain text is read at once, and another document is left to its caller."""

    text_columns = (USUAL_COLUMN,)

    def __init__(self, name: str, options: ReadOptions) -> None:
        self.name, self.path, self.options = name, Path(name), options
        self._notices: dict[str, list[str]] = {}
        _check_columns(name, options)
        self._digests = {path: _digest(self.path / path) for path in self._list()}
        # Apart, since a state of format 2 has no digest of them.
        large = {path: digest for path, digest in self._digests.items() if digest and _is_large(self.path / path)}
        self.sha256 = _of_all(self._digests | dict.fromkeys(large))
        self.large_files_sha256 = _of_all(large) if large else None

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

    def document(self, path: str) -> DocumentFile | None:
        return DocumentFile(path, (self.path / path).absolute()) if path in self._digests else None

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
        file, named = self.path / path, {PATH_COLUMN: path}
        try:
            if not os.path.isfile(file):
                return Entry(path, named, "it is no plain file, nor a link to one")
            if kind_of(path, _head(file)):
                return Entry(path, named, document=self.document(path))
            if _is_large(file):
                return Entry(path, named, TOO_LONG)
            with opened(str(file.absolute()), self.options, "it") as source:
                if kind_of(path, source.head):  # now that it is unpacked
                    return Entry(path, named, document=self.document(path))
                entry = _plain_text(source, path)
                if source.notices:
                    self._notices[path] = source.notices
                return entry
        except StartupError as error:
            return Entry(path, named, str(error).removesuffix("."))


def _is_document(name: str) -> bool:
    return not name.startswith(".") and name.lower() not in _CLUTTER


def _check_columns(name: str, options: ReadOptions) -> None:
    for column in (*options.columns, *options.keep):
        if plain(column) not in (USUAL_COLUMN, PATH_COLUMN):
            raise no_such_column(name, column, (USUAL_COLUMN, PATH_COLUMN), options)


def _plain_text(source: Source, path: str) -> Entry:
    source.check_is_text()
    with source.text() as file:
        text = file.read(LONGEST_ROW + 1).lstrip("\ufeff").removesuffix("\x1a")
    fault = TOO_LONG if len(text) > LONGEST_ROW else source.undecoded(text, 1)
    return Entry(path, {PATH_COLUMN: path, USUAL_COLUMN: "" if fault else text}, fault)


def _is_large(file: Path) -> bool:
    return file.stat().st_size > _LARGEST_FILE and file.suffix.lower() != ".pdf"


def _head(file: Path) -> bytes:
    try:
        with file.open("rb") as content:
            return content.read(HEAD)
    except OSError as error:
        raise unreadable("it", error) from None


def _of_all(digests: Mapping[str, str | None]) -> str:
    return hashlib.sha256(json.dumps(digests).encode()).hexdigest()


def _digest(file: Path) -> str | None:
    """Of its bytes, so that installing a reader does not make a folder another one."""
    try:
        if not file.is_file() or file.stat().st_size > MOST_BYTES:
            return None
        with file.open("rb") as content:
            return hashlib.file_digest(content, "sha256").hexdigest()
    except OSError:
        return None

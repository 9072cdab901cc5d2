"""A project's export, as JSON Lines: its format and itself, and then each file, followed by its rows."""

from __future__ import annotations

from collections.abc import Iterator
from typing import IO

from pydantic import BaseModel, ValidationError

from ferrule.core.errors import Refusal
from ferrule.readers.documents.content import WORD
from ferrule.server.extraction.body import LONGEST_TEXT
from ferrule.server.projects import store
from ferrule.server.projects.model import File, Project, Row
from ferrule.server.storage.folder import DataFolder, Steps

FORMAT = 1
_LONGEST_LINE = 64 << 20


class _Version(BaseModel):
    ferrule_project: int = FORMAT


class _Head(_Version):
    project: Project
    rows: int = 0  # so that a file which was cut between two lines is not taken for whole


class _Line(BaseModel):
    file: File | None = None
    row: Row | None = None


def write(folder: DataFolder, opened: store.Opened, out: IO[bytes]) -> Steps:
    files = store.files(folder, opened.id)
    head = _Head(project=opened.project, rows=sum(each["rows"] for each in files))
    out.write(head.model_dump_json().encode() + b"\n")
    for listed in files:
        out.write(b'{"file":%s}\n' % store.file(folder, listed["id"], True).model_dump_json().encode())
        for row in store.rows(folder, opened.id, "file_id = ? ORDER BY number", [listed["id"]]):
            out.write(b'{"row":%s}\n' % row.model_dump_json().encode())
        yield


def read_project(given: IO[bytes]) -> Project:
    return _head(given).project


def _head(given: IO[bytes]) -> _Head:
    given.seek(0)
    line = given.readline(_LONGEST_LINE).removeprefix(b"\xef\xbb\xbf")
    try:
        if (found := _Version.model_validate_json(line).ferrule_project) > FORMAT:
            raise Refusal(None, f"This project has format {found}, from a later release; upgrade Ferrule.")
        return _Head.model_validate_json(line)
    except ValidationError:
        raise Refusal(
            None, "This is no exported project. To add texts or examples, drop the file on a project."
        ) from None


def read_parts(given: IO[bytes]) -> Iterator[File | Row]:
    """The rows are numbered anew if their numbers do not rise."""
    missing, last, has_file = _head(given).rows, 0, False
    for number, line in enumerate(iter(lambda: given.readline(_LONGEST_LINE), b""), 2):
        try:
            part = _Line.model_validate_json(line) if line.strip() else _Line()
        except ValidationError as error:
            raise _damaged(number, error.errors()[0]["msg"]) from None
        if number > 2 * store.MOST_ROWS + 1:
            raise Refusal(None, f"A project holds {store.MOST_ROWS} rows, and this one has more.")
        if file := part.file:
            if len(file.words or b"") % WORD.itemsize or bool(file.words) != bool(file.document):
                raise _damaged(number, "a document and its words' places do not match")
            has_file = True
            yield file
        elif row := part.row:
            if not has_file or len(row.text) > LONGEST_TEXT or bool(row.run) > bool(row.record):
                raise _damaged(number, "a row has no file, no record for its run, or too long a text")
            last = row.number = max(row.number, last + 1)
            missing -= 1
            yield row
    if missing > 0:
        raise Refusal(None, f"The project is cut short, and lacks {missing} rows; export it again.")


def _damaged(line: int, why: str) -> Refusal:
    return Refusal(None, f"The project is damaged at line {line} ({why}); export it again.")

"""From a dropped file to a project's rows."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import pydantic_core

from ferrule.core.errors import Refusal, brief
from ferrule.core.types import Json
from ferrule.extraction.evaluation.scores import WHOLE_RECORD
from ferrule.extraction.examples import cell_value
from ferrule.extraction.exports import Unusable
from ferrule.readers.documents.content import Content
from ferrule.readers.entries import MISSING, look_up, plain
from ferrule.server.extraction.body import LONGEST_TEXT, TEXT_TOO_LONG
from ferrule.server.projects.labelling import Labeller
from ferrule.server.projects.model import File, Label, Project, Row

_PREVIEWED, _PREVIEW_LENGTH = 3, 200
_OWN_LEVELS = 10  # of the JSON that a value is stored in
_UNITS = {"text": "line", "jsonl": "line of JSON", "json": "object", "document": "file", "pdf": "file"}


def text_row(text: str, place: str = "", fault: str | None = None) -> Row:
    if len(text) > LONGEST_TEXT:
        fault = TEXT_TOO_LONG
    return Row(text="" if fault else text, place=place, fault=fault)


def from_document(name: str, document: bytes, content: Content) -> tuple[File, Row]:
    file = File(name=name, split="the whole document", warnings=list(content.warnings))
    if len(content.words):
        file.words, file.document = content.words.tobytes(), document
    row = text_row(content.text, fault=None if content.text.strip() else "no text was found in it")
    return file, row.model_copy(update={"kept": {"file": name}})


@dataclass
class Table:
    """What `read_table` gave."""

    name: str
    rows: list[Json]
    format: str
    column: str
    notices: list[str]
    columns: list[str] = field(init=False)

    def __post_init__(self) -> None:
        for row in self.rows:
            if not _is_storable(row["fields"]):
                row["fields"] = {_stored(name): _stored(cell) for name, cell in row["fields"].items()}
            if not _is_storable(row["text"]):
                row["fault"] = "it has half of a character, which is no Unicode"
                row["text"], row["fields"]["unread text"] = "", _stored(row["text"])
        self.columns = list(dict.fromkeys(name for row in self.rows for name in row["fields"]))
        self.column = next((name for name in self.columns if plain(name) == plain(self.column)), self.column)
        self.columns += [self.column] * (self.column not in self.columns)  # a path into nested objects

    @property
    def file(self) -> File:
        source = f", from the column {self.column}" if len(self.columns) > 1 else ""
        return File(
            name=self.name, split=f"one for each {_UNITS.get(self.format, 'row')}{source}", warnings=self.notices
        )

    def preview(self, project: Project) -> Json:
        faulty = [f"{row['place']}: {row['fault']}" for row in self.rows if row["fault"]]
        return {
            "count": len(self.rows),
            "split": self.file.split,
            "notices": self.notices + [f"{len(faulty)} of them cannot be used, such as {each}." for each in faulty[:1]],
            "texts": [row["text"][:_PREVIEW_LENGTH] for row in self.rows[:_PREVIEWED]],
            "columns": self.columns,
            "column": self.column,
            "answer_columns": self._answer_columns(project),
            # A model's records have a status, and other tables' columns may only share a field's name.
            "has_answers": self._has_records(project) and "status" not in self.columns,
        }

    def plain_rows(self) -> list[Row]:
        return [self._row(given, ()) for given in self.rows]

    def labelled_rows(self, project: Project, labeller: Labeller | None) -> list[Row]:
        """Labels for fields that the project lacks wait until it has them."""
        columns, has_records = self._answer_columns(project), self._has_records(project)
        has_cells = self.format in ("csv", "tsv", "xlsx")

        def answers_in(cells: Json) -> Json:
            if has_records:
                return _record(cells.get("data"), project)
            found = {name: cell for name in columns if (cell := look_up(cells, name)) not in ("", None, MISSING)}
            return (
                {name: _cell(cell, name, labeller) for name, cell in found.items()} if labeller and has_cells else found
            )

        answers = [answers_in(given["fields"]) for given in self.rows]
        # As in any file of examples, a field that only some rows mention is empty in the others.
        mentioned = dict.fromkeys(name for own in answers for name in own) if has_records else columns
        rows = [self._row(given, columns) for given in self.rows]
        for row, own in zip(rows, answers, strict=True):
            if own and not row.fault:
                row.set_aside = [(name, Label(value=own.get(name), is_absent=name not in own)) for name in mentioned]
                row.is_ticked = True
        return rows

    def _has_records(self, project: Project) -> bool:
        return any(_record(row["fields"].get("data"), project) for row in self.rows)

    def _answer_columns(self, project: Project) -> list[str]:
        present = {plain(name) for name in self.columns} - {plain(self.column)}
        return ["data"] if self._has_records(project) else [name for name in project.names if plain(name) in present]

    def _row(self, given: Json, answer_columns: Sequence[str]) -> Row:
        row = text_row(given["text"], given["place"], given["fault"])
        taken = {plain(name) for name in (self.column, *answer_columns)}
        row.kept = {name: cell for name, cell in given["fields"].items() if plain(name) not in taken}
        if isinstance(row.kept.get("input"), Mapping):  # as a download has them
            row.kept |= row.kept.pop("input")
        return row


def onto_known_rows(new: list[Row], known: list[Row]) -> list[Row]:
    """Labels for a text that is there already go to its row, where any that a person has made come first."""
    by_text = {row.text: row for row in reversed(known)}
    for index, row in enumerate(new):
        if row.set_aside and (own := by_text.pop(row.text, None)):
            unheard = [(name, label) for name, label in row.set_aside if own.labelled.get(name, MISSING) != label.value]
            own.set_aside, own.is_ticked = [*unheard, *own.set_aside], True
            own.kept = row.kept | own.kept
            new[index] = own
    return new


def unfitting_answers(name: str, rows: Sequence[Row]) -> list[str]:
    found = [(row, field, label) for row in rows for field, label in row.set_aside if field not in row.labels]
    return [
        f"{len(found)} answers in {name} fit no field, such as {brief(label.value)} for {field} at {row.place}. "
        "They are kept, and count once the fields allow them."
        for row, field, label in found[:1]
    ]


def _is_storable(value: object) -> bool:
    """Half of a surrogate pair is not, and neither is what nests very deeply."""
    with suppress(ValueError):
        return bool(pydantic_core.from_json(b"[" * _OWN_LEVELS + pydantic_core.to_json(value) + b"]" * _OWN_LEVELS))
    return False


def _stored(value: Any) -> Any:
    return value if _is_storable([value]) else json.dumps(value)


def _record(data: Any, project: Project) -> Json:
    if isinstance(data, str):
        with suppress(ValueError, RecursionError):
            data = json.loads(data)
    if project.names == [WHOLE_RECORD] and data not in (None, ""):
        return {WHOLE_RECORD: data}
    return dict(data) if isinstance(data, dict) else {}


def _cell(cell: Any, name: str, labeller: Labeller) -> Any:
    try:
        return cell_value(str(cell), name, labeller.schema)
    except Unusable as why:
        raise Refusal(None, f"A row cannot be read: {why}.") from None

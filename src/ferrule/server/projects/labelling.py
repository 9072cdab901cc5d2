"""A person's values: whether they fit the fields, and where they stand in the text."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, TypeVar

from starlette.applications import Starlette

from ferrule.admission.constraint_fields import ConstraintFields
from ferrule.admission.request_input import RequestInput
from ferrule.constraints.schema.places import Place
from ferrule.core.errors import Refusal, brief
from ferrule.core.types import Json
from ferrule.extraction.evaluation.scores import WHOLE_RECORD
from ferrule.extraction.locating import locate, mentions
from ferrule.extraction.schema import Check, Schema
from ferrule.readers.entries import MISSING
from ferrule.server.extraction.bridge import check_in_child
from ferrule.server.extraction.route import requests_of
from ferrule.server.extraction.side_loop import SideLoop
from ferrule.server.projects.entries import Entry, entry_of
from ferrule.server.projects.model import Label, Project, Question, Row
from ferrule.server.wire import parse_body
from ferrule.values.errors import Ambiguous, Unparsed
from ferrule.values.parser import Parser

T = TypeVar("T")


class Conflict(Refusal):
    status = 409


class Labeller:
    def __init__(self, schema: Json, locale: str, check: Check) -> None:
        self._parser = Parser(locale or None)
        self.schema = Schema(schema, self._parser, check)
        root, fields = Place.root(self.schema.schema), self.schema.fields
        self.entries = {
            name: entry_of(name, root.child("properties", name), field.is_required) for name, field in fields.items()
        } or {WHOLE_RECORD: Entry(WHOLE_RECORD, "json", takes_null=True)}

    def refit(self, row: Row) -> None:
        """Each field gets the latest label that fits it. No label is dropped."""
        waiting, row.labels = [*row.set_aside, *row.labels.items()], {}
        for index, (name, label) in reversed(list(enumerate(waiting))):
            if name in self.entries and name not in row.labels:
                with suppress(Refusal):
                    row.labels[name] = self._label(name, MISSING if label.is_absent else label.value, row.text)[0]
                    del waiting[index]
        row.set_aside = waiting

    def typed(self, row: Row, project: Project) -> Json:
        values = row.values(project)
        return {name: entry.typed(values.get(name)) for name, entry in self.entries.items()}

    def correct(self, row: Row, project: Project, shown: Json, typed: Mapping[str, Any], is_scan: bool) -> None:
        """`shown` is what the boxes first held. A label that another tab has made since then is not overwritten."""
        if row.fault:
            raise Refusal(None, f"This row has no text to check: {row.fault}.")
        now, values = self.typed(row, project), row.values(project)
        if not typed and (
            unseen := [name for name in self.entries if name not in row.labels and not row.has_answer(project, name)]
        ):
            raise Refusal(None, f"{unseen[0]} has not been extracted; give its value.")
        for name, entry in self.entries.items():
            given, is_changed = typed.get(name, now[name]), typed.get(name) != shown.get(name)
            if name in row.labels and (not is_changed or given == now[name]):
                continue
            if name in row.labels and now[name] != shown.get(name):
                raise Conflict(
                    None, f"{name} was set to {brief(now[name])} in another tab. Save again to replace that."
                )
            # Boxes cannot tell all values apart, such as null and an empty list.
            is_as_extracted = name in values and given == now[name]
            value = values[name] if is_as_extracted else entry.value(given, row.text, self._parser, name)
            label, objection = self._label(name, value, row.text)
            if objection and not is_scan:  # whose text may have been misread
                raise Refusal(None, objection)
            row.labels[name] = label
        row.is_ticked = True

    def _label(self, name: str, value: Any, text: str) -> tuple[Label, str | None]:
        """With why the text does not bear it out."""
        if value is MISSING and not self.entries[name].is_required:
            return Label(is_absent=True, teaches=True), None
        if value is MISSING and name in self.schema.fields:
            value = next(iter(self.schema.fields[name].new_empty()), MISSING)
        data, others = ({name: value}, self.entries.keys() - {name}) if self.schema.fields else (value, ())
        if fault := "it has no value" if value is MISSING else self.schema.fault(data, None, others):
            raise Refusal(None, f"{name} does not fit its field: {fault}.")
        try:
            quotes = list(self.schema.quotes(self.schema.parsing.quoted(data, text)))
        except Unparsed as error:  # a person can tell which of two readings is meant, and the model cannot
            return Label(value=value), None if isinstance(error.__cause__, Ambiguous) else f"{error}."
        spans = [span for own in locate(text, quotes).values() for span in own]
        if self.schema.fault(data, text, others):
            stranger = next((quote for _, quote in quotes if not mentions(text, quote)), value)
            objection = f"{name}: the text does not have {brief(stranger)} as whole words; select it in the text."
            return Label(value=value, spans=spans), objection
        return Label(value=value, spans=spans, teaches=True), None


def schema_of(question: Question) -> Json:
    if not question.record_schema.strip():
        raise Refusal(None, "There are no fields yet; add one.")
    try:
        return parse_body(bytearray(question.record_schema.encode()))
    except Refusal as why:
        raise Refusal(None, str(why).replace("The body", "The schema")) from None


async def with_labeller(app: Starlette, question: Question, work: Callable[[Labeller], T]) -> T:
    """Off the server's loop, and with a user's patterns matched in a process that can be killed."""
    service, schema = app.state.service, schema_of(question)
    constraints = ConstraintFields(guided_json=schema)
    if not (app.state.tuned and schema == app.state.tuned.task.schema):  # whose server may have only an encoder
        await service.gate.vet(RequestInput(constraints=constraints, spelling={"guided_json": "schema"}))
    with SideLoop() as side:

        async def run() -> T:
            return work(Labeller(schema, question.locale, check_in_child(service, side)))

        return await side.run((await requests_of(app)).threads, run)

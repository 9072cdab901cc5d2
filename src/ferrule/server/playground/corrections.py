"""POST /playground/check: a schema's fields, and whether corrected records can serve as its examples."""

from __future__ import annotations

from functools import partial
from typing import Annotated, Any

from pydantic import Field

from ferrule.admission.constraint_fields import ConstraintFields
from ferrule.admission.request_input import RequestInput
from ferrule.constraints.schema.mistakes import mistakes_in_words
from ferrule.core.params import Checked
from ferrule.core.types import Json
from ferrule.extraction.examples import cell_value, checked_record
from ferrule.extraction.exports import Unusable
from ferrule.extraction.locating import locate
from ferrule.extraction.schema import Check, Schema
from ferrule.extraction.task import Task
from ferrule.server.extraction.body import TaskFields, check_example_sizes
from ferrule.server.extraction.bridge import check_in_child
from ferrule.server.extraction.requests import ExtractionRequests
from ferrule.server.extraction.side_loop import SideLoop
from ferrule.serving.service import Service


class Correction(Checked):
    text: Annotated[str, Field(min_length=1)]
    data: Any
    cells: dict[str, str] = Field(default={})  # what was typed for these fields; an empty one leaves its field out


async def verdicts(body: TaskFields, service: Service, requests: ExtractionRequests) -> Json:
    check_example_sizes(body.examples)
    constraints = ConstraintFields(guided_json=body.schema)
    await service.gate.vet(RequestInput(constraints=constraints, spelling={"guided_json": "schema"}))
    with SideLoop() as side:
        return await side.run(requests.threads, partial(_verdicts, body, check_in_child(service, side)))


async def _verdicts(body: TaskFields, check: Check) -> Json:
    schema = Task(body.schema, locale=body.locale, check=check).record
    labels = {name: field.labels for name, field in schema.fields.items()}
    return {
        "fields": [{"name": name, "labels": labels.get(name, ())} for name in schema.columns],
        "warnings": mistakes_in_words(schema.schema),
        "examples": [_verdict(Correction(**example), schema) for example in body.examples],
    }


def _verdict(correction: Correction, schema: Schema) -> Json:
    """What was typed is read as a table's cell is, and the record is held to the rules of `--examples`."""
    text, data = correction.text, correction.data
    if isinstance(data, dict):
        typed = {name: cell_value(cell, name, schema) for name, cell in correction.cells.items() if cell}
        data = {name: value for name, value in data.items() if name not in correction.cells} | typed
    try:
        data = checked_record(text, data, schema)
    except Unusable as why:
        return {"error": str(why)}
    quotes = list(schema.quotes(schema.parsing.quoted(data, text)))
    spans, fields = locate(text, quotes), {name: Json(spans=[]) for name in (data if isinstance(data, dict) else ())}
    for path, _ in quotes if fields else ():
        fields[str(path[0])]["spans"] += spans.get(path, ())
    return {"data": data, "fields": fields}

"""Labels as Label Studio, Prodigy and Argilla export them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from ferrule.core.errors import brief
from ferrule.core.types import Json
from ferrule.extraction.schema import Schema
from ferrule.readers.entries import MISSING, look_up, plain
from ferrule.readers.options import USUAL_COLUMN

TEXT_COLUMNS = ("data.text", "fields.text")  # Label Studio's and Argilla's

Answers = Iterator[tuple[str, Any]]  # each with the name of its question


class Unusable(Exception):
    """Why a record cannot be an example."""


def exported_data(row: Mapping[str, Any], text: str, schema: Schema) -> Json | None:
    """None for a row that is no such export."""
    try:
        if (answers := _answers(row, schema)) is None:
            return None
        # Spans count in the text as it was, with any blanks at its start.
        originals = (look_up(row, name) for name in (USUAL_COLUMN, *TEXT_COLUMNS))
        text = next((each for each in originals if isinstance(each, str)), text)
        return _record(answers, text, schema)
    except (LookupError, TypeError, AttributeError, ValueError):
        raise Unusable("it looks like a labelling tool's export, but has another shape") from None


def unwrapped(value: Any) -> Any:
    """Label Studio writes several choices as {"choices": [...]}."""
    return value["choices"] if isinstance(value, dict) and value.keys() == {"choices"} else value


def _are_spans(values: Any) -> bool:
    return isinstance(values, list) and any(
        isinstance(each, dict) and {"start", "end"} <= each.keys() for each in values
    )


def _answers(row: Mapping[str, Any], schema: Schema) -> Answers | None:
    if isinstance(row.get("annotations"), list) and isinstance(row.get("data"), dict):
        return _label_studio(row["annotations"])
    if "annotation_id" in row and any(map(_are_spans, row.values())):  # its short form, and its table
        return (
            (name, unwrapped(own)) for name, own in row.items() if _are_spans(own) or (name in schema.columns and own)
        )
    if "answer" not in schema.columns and row.get("answer") in ("accept", "reject", "ignore"):
        return _prodigy(row, schema)
    if isinstance(row.get("responses"), dict) and "responses" not in schema.columns:
        return _argilla({name: map(_with_status, own) for name, own in row["responses"].items()})
    if names := [key.removesuffix(".responses") for key in row if key.endswith(".responses")]:
        statuses = {name: row.get(f"{name}.responses.status") or [None] for name in names}
        return _argilla({name: zip(row[f"{name}.responses"] or (), statuses[name], strict=False) for name in names})
    return None


def _prodigy(row: Mapping[str, Any], schema: Schema) -> Answers | None:
    if row["answer"] != "accept":
        raise Unusable(f'its "answer" is "{row["answer"]}"')
    names = dict.fromkeys([*schema.columns, "label", "accept", "spans"])
    return None if "data" in row else ((name, row[name]) for name in names if name in row)


def _with_status(response: Json) -> tuple[Any, str | None]:
    return response["value"], response.get("status")


def _label_studio(annotations: list[Json]) -> Answers:
    if not (kept := [each for each in annotations if not each.get("was_cancelled")]):
        raise Unusable("it has no annotation, or was skipped")
    for result in kept[-1]["result"]:
        match result.get("value"):
            case {"start": _, "end": _, "labels": _} as span:
                yield result["from_name"], [span]
            case {"choices": value} | {"text": value} | {"number": value} | {"rating": value}:
                yield result["from_name"], value


def _argilla(responses: Mapping[str, Iterable[tuple[Any, str | None]]]) -> Answers:
    submitted = {
        name: [value for value, status in own if status in ("submitted", None)] for name, own in responses.items()
    }
    if not any(submitted.values()):
        raise Unusable("it has no response that was submitted")
    return ((name, values[0]) for name, values in submitted.items() if values)


def _record(answers: Answers, text: str, schema: Schema) -> Json:
    stated: dict[str, list[Any]] = {}
    for question, answer in answers:
        for name, values in _by_field(question, answer if isinstance(answer, list) else [answer], text, schema):
            own = stated.setdefault(name, [])
            own += [value for value in values if value not in own]
    data = {}
    for name, values in stated.items():
        if name not in schema.fields or schema.fields[name].is_list:
            data[name] = values
        elif len(values) > 1:
            raise Unusable(f"{brief(name)} takes one value, but has {len(values)}")
        elif values:
            data[name] = _value(name, values[0], text, schema)
    return data


def _by_field(question: str, values: list[Any], text: str, schema: Schema) -> Iterator[tuple[str, list[Any]]]:
    """A span goes to the field that its label names. Choices go to that of their question, or the one that has them."""
    names = {plain(name): name for name in schema.fields}
    if _are_spans(values):
        for span in (each for each in values if each.get("answer", "accept") == "accept"):
            quote = span.get("text") or text[span["start"] : span["end"]]
            for label in span.get("labels") or [span["label"]]:
                yield names.get(plain(label)) or names.get(plain(question), label), [quote.strip()]
    elif plain(question) in names:
        yield names[plain(question)], values
    elif values:
        takers = [name for name, field in schema.fields.items() if all(value in field.choices for value in values)]
        yield takers[0] if len(takers) == 1 else question, values


def _value(name: str, given: Any, text: str, schema: Schema) -> Any:
    """A span that marks a date or an amount stands for its value."""
    if not schema.field_fault(name, given) or not isinstance(given, str):
        return given
    found = look_up(schema.parsing.parsed({name: given}, text).data, name)
    return given if found is MISSING else found

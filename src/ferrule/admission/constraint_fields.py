"""Reads every spelling of a constraint into one `Spec`."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Iterator
from typing import Any, Literal, Required

from pydantic import BaseModel, SkipValidation
from typing_extensions import TypedDict

from ferrule.admission.model_schema import schema_of_model
from ferrule.constraints.schema.spelling import standard_schema
from ferrule.constraints.spec import FLEXIBLE_WHITESPACE, Kind, Spec
from ferrule.core.errors import Refusal, brief, first_line
from ferrule.core.params import Checked, StructuredOutputsParams, given_fields
from ferrule.core.settings import Settings
from ferrule.core.types import Json

MAX_SOURCE_CHARACTERS = 1_000_000

# What each key gives: a kind of constraint, or an option.
_SHARED = {"json": "json", "json_object": "json_object", "regex": "regex", "choice": "choice", "grammar": "grammar"}
_SHARED |= {"structural_tag": "tags", "whitespace_pattern": "whitespace_pattern"}
_SWITCHES = ("disable_any_whitespace", "disable_additional_properties")
_GROUPS = {
    "structured_outputs": _SHARED | {name: name for name in _SWITCHES} | {"_backend": "backend"},
    "guided_decoding": _SHARED | {"json_schema": "json", "backend": "backend"},
}
_SGLANG = {"json_schema": "json", "regex": "regex", "ebnf": "grammar", "structural_tag": "tags"}
_FLAT = {f"guided_{name}": _SHARED[name] for name in ("json", "regex", "choice", "grammar", "whitespace_pattern")}
_FLAT |= _SGLANG | {"guided_decoding_backend": "backend"}
_NO_SOURCE: tuple[Kind, str] = ("json", "{}")
_FORMATS = ("response_format", "text.format")
_SCHEMA_LABELS = {"name", "description", "strict", "schema"}


class NamedSchema(TypedDict, total=False):
    name: str
    description: str
    schema: Json
    strict: bool


class ResponseFormat(NamedSchema, total=False):
    """The chat route nests the schema under `json_schema`; the Responses route does not."""

    type: Required[Literal["text", "json_object", "json_schema", "structural_tag"]]
    json_schema: NamedSchema


class ConstraintFields(Checked):
    """A constraint, in the field that it came in. `read_constraint` checks these, in admission's order of rules."""

    response_format: SkipValidation[ResponseFormat | None] = None
    structured_outputs: SkipValidation[StructuredOutputsParams | Json | None] = None
    guided_decoding: SkipValidation[Json | None] = None
    guided_json: SkipValidation[Json | str | bool | None] = None
    guided_regex: SkipValidation[str | None] = None
    guided_choice: SkipValidation[list[str] | None] = None
    guided_grammar: SkipValidation[str | None] = None
    guided_whitespace_pattern: SkipValidation[str | None] = None
    json_schema: SkipValidation[Json | str | bool | None] = None
    regex: SkipValidation[str | None] = None
    ebnf: SkipValidation[str | None] = None
    structural_tag: SkipValidation[Json | str | None] = None
    guided_decoding_backend: SkipValidation[str | None] = None
    text_format: SkipValidation[ResponseFormat | None] = None  # the Responses route's `text.format`

    def by_param(self) -> Json:
        """Those that were given, under the caller's names."""
        given = {name: value for name, value in given_fields(self).items() if value is not None}
        return {"text.format" if name == "text_format" else name: value for name, value in given.items()}


@dataclasses.dataclass(frozen=True)
class Wanted:
    param: str | None  # None if there is no constraint
    spec: Spec  # without a constraint, it still carries the options for tools' arguments


def holds_constraint(fields: ConstraintFields) -> bool:
    """Options alone are none. One that will be refused counts."""
    try:
        return any(
            meaning not in ("backend", "whitespace_pattern", *_SWITCHES) and (meaning != "json_object" or value)
            for _, meaning, value in _unpacked(fields)
        )
    except Refusal:
        return True


def read_constraint(fields: ConstraintFields, settings: Settings) -> Wanted:
    found: dict[tuple[Kind, str], str] = {}
    options: Json = {}
    for param, meaning, value in sorted(_unpacked(fields), key=lambda each: each[1] != "backend"):
        if meaning == "backend":
            _check_backend(param, value, settings.grammar_backend)
        elif meaning in _SWITCHES or meaning == "whitespace_pattern":
            options[meaning] = _typed(param, value, bool if meaning in _SWITCHES else str)
        elif meaning != "json_object" or _typed(param, value, bool):
            found.setdefault(_source(param, meaning, value), param)
    if len(found) > 1:
        first, second, *_ = found.values()
        raise Refusal(second, f"conflicts with {first}; a request carries one constraint")
    (kind, source), name = next(iter(found.items())) if found else (_NO_SOURCE, None)
    return Wanted(
        name, Spec(kind, source, _whitespace(options, settings), options.get("disable_additional_properties", True))
    )


def _unpacked(fields: ConstraintFields) -> Iterator[tuple[str, str, Any]]:
    for name, value in fields.by_param().items():
        if name in _FORMATS:
            yield from _response_format(name, _typed(name, value, dict))
        elif name in _GROUPS:
            group = vars(value) if isinstance(value, StructuredOutputsParams) else _typed(name, value, dict)
            given = {key: each for key, each in group.items() if each is not None}
            _known_keys(name, given, set(_GROUPS[name]))
            if "json_schema" in given:
                given.pop("json", None)
            yield from ((f"{name}.{key}", _GROUPS[name][key], each) for key, each in given.items())
        elif value != "" or name not in _SGLANG:
            yield name, _FLAT[name], value


def _response_format(param: str, value: Json) -> Iterator[tuple[str, str, Any]]:
    kind, rest = value.get("type"), {key: each for key, each in value.items() if key != "type" and each is not None}
    if kind == "structural_tag":
        yield param, "tags", rest
    elif kind == "json_schema":
        _known_keys(param, rest, {"json_schema", "strict"} if "json_schema" in rest else _SCHEMA_LABELS)
        inner = _typed(param, rest.get("json_schema", rest), dict)
        _known_keys(param, inner, _SCHEMA_LABELS)
        yield param, "json", inner.get("schema")
    elif kind == "json_object" and "schema" in rest:  # as llama.cpp and Fireworks take it
        _known_keys(param, rest, _SCHEMA_LABELS)
        yield param, "json", rest["schema"]
    elif kind in ("json_object", "text"):
        _known_keys(param, rest, set())
        yield param, "json_object", kind == "json_object"
    else:
        raise Refusal(param, f"has the type {brief(kind)}; use json_schema, json_object, structural_tag or text")


def _source(param: str, meaning: str, value: Any) -> tuple[Kind, str]:
    kind: Any = meaning
    if meaning == "json_object":
        kind, value = "json", {"type": "object"}
    elif meaning in ("json", "tags"):
        if isinstance(value, type) and issubclass(value, BaseModel):
            value = schema_of_model(value)
        value = _typed(
            param, _parsed(param, value) if isinstance(value, str) else value, dict, *[bool] * (meaning == "json")
        )
        value = standard_schema(as_source(param, value)) if meaning == "json" else value
    elif meaning == "choice":
        if not isinstance(value, list | tuple) or not value or not all(isinstance(each, str) for each in value):
            raise Refusal(param, f"should be a list of at least one text, but is {brief(value)}")
    elif not _typed(param, value, str).strip() and meaning == "grammar":
        raise Refusal(param, "is empty")
    return kind, as_source(param, value)


def as_source(param: str, value: object) -> str:
    try:
        source = json.dumps(value, allow_nan=False, ensure_ascii=False)
        source.encode()
    except (TypeError, ValueError, RecursionError) as error:
        raise Refusal(param, f"cannot be written as JSON: {first_line(error)}") from None
    return _within_limit(param, source)


def _parsed(param: str, text: str) -> object:
    try:
        return json.loads(_within_limit(param, text))
    except (json.JSONDecodeError, RecursionError) as error:
        raise Refusal(param, f"is not valid JSON: {first_line(error)}") from None


def _within_limit(param: str, text: str) -> str:
    if len(text) > MAX_SOURCE_CHARACTERS:
        raise Refusal(param, f"has {len(text)} characters; the limit is {MAX_SOURCE_CHARACTERS}")
    return text


def _whitespace(options: Json, settings: Settings) -> str | None:
    if "whitespace_pattern" in options:
        return str(options["whitespace_pattern"])
    if "disable_any_whitespace" in options:
        return None if options["disable_any_whitespace"] else FLEXIBLE_WHITESPACE
    return settings.constrained_json_whitespace_pattern


def _check_backend(param: str, asked: object, own: str) -> None:
    if asked != own and not (own in ("auto", "guidance") and asked in ("guidance", "llguidance")):
        raise Refusal(param, f"is {brief(asked)}, but a request cannot choose a backend; this server has {own}")


def _typed(param: str, value: Any, *kinds: type) -> Any:
    if not isinstance(value, kinds):
        expected = {dict: "an object", str: "text", bool: "true or false"}[kinds[0]]
        raise Refusal(param, f"should be {expected}, but is {brief(value)}")
    return value


def _known_keys(param: str, value: Json, known: set[str]) -> None:
    if unknown := [key for key in value if key not in known]:
        raise Refusal(param, f"has the unknown key {brief(unknown[0])}")

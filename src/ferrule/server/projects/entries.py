"""How a person enters a field's value: in a box, from a list, or in a table. The page sends only what was typed."""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from datetime import date
from typing import Any

from pydantic import JsonValue

from ferrule.constraints.schema.parts import alternatives, description_of, is_quote, items_of, type_names
from ferrule.constraints.schema.places import Place
from ferrule.core.errors import Refusal, brief
from ferrule.core.quote import AMOUNT, DATE, PARSE
from ferrule.extraction.examples import BEGINS_A_LIST
from ferrule.extraction.fields import kinds_of, labels_of, members_of, takes_null
from ferrule.readers.entries import MISSING
from ferrule.values.errors import Ambiguous, Unparsed
from ferrule.values.parser import Parser

_DEEPEST = 2  # a list, and its items' members; anything further in is typed as JSON


@dataclass(frozen=True)
class Entry:
    name: str
    kind: str  # label, quote, date, amount, number, text, json, list or item
    description: str = ""
    takes_null: bool = False
    is_required: bool = True
    labels: list[str] = field(default_factory=list)  # each as JSON
    parts: list[Entry] = field(default_factory=list)  # a list's item, or an item's members

    def typed(self, value: Any) -> JsonValue:
        """What stands in its boxes for a value."""
        if self.kind == "list":
            return [self.parts[0].typed(item) for item in value] if isinstance(value, list) else []
        if self.kind == "item":
            return {
                each.name: each.typed(value.get(each.name) if isinstance(value, dict) else None) for each in self.parts
            }
        if value is None:
            return ""
        is_plain = isinstance(value, str) and self.kind not in ("label", "json")
        return value if is_plain else json.dumps(value, ensure_ascii=False)

    def value(self, typed: Any, text: str, parser: Parser, called: str) -> Any:
        """`MISSING` if it is left out. A `Refusal` begins with `called`."""
        if not isinstance(typed, {"list": list, "item": dict}.get(self.kind, str)):
            raise Refusal(None, f"{called} has changed its kind; open the row again.")
        if isinstance(typed, list):
            return [self._item(each, text, parser, f"{called}, item {n}") for n, each in enumerate(typed, 1)]
        if isinstance(typed, dict):
            values = (
                each.value(typed.get(each.name, ""), text, parser, f"{called}, {each.name}") for each in self.parts
            )
            return {each.name: value for each, value in zip(self.parts, values, strict=True) if value is not MISSING}
        if typed := typed.strip():
            return self._read(typed, text, parser, called)
        if self.takes_null or not self.is_required:
            return None if self.takes_null else MISSING
        if self.kind == "text":
            return ""
        raise Refusal(None, f"{called} needs a value. If a text may lack it, let the field be empty.")

    def _item(self, typed: Any, text: str, parser: Parser, called: str) -> Any:
        if self.parts[0].kind != "json" and isinstance(typed, str) and BEGINS_A_LIST.match(typed):
            raise Refusal(None, f"{called} looks like a whole list; put each item in a box of its own.")
        return self.parts[0].value(typed, text, parser, called)

    def _read(self, typed: str, text: str, parser: Parser, called: str) -> JsonValue:
        """A date or an amount may be given as the text has it."""
        if self.kind in ("quote", "text"):
            return typed
        try:
            return self._literal(typed)
        except (ValueError, RecursionError):
            wanted = {DATE: "a date, such as 2024-03-21", "json": "JSON", "label": "one of its labels"}
            advice = f"{called} should be {wanted.get(self.kind, 'a number, such as 1250.5')}, but is {brief(typed)}."
        try:
            if self.kind in (DATE, AMOUNT, "number"):
                return parser.parse(DATE if self.kind == DATE else AMOUNT, typed, text)
        except Ambiguous as why:
            advice = (
                f"{called}: {brief(typed)} may be {' or '.join(map(str, why.readings))}; type the one that is meant."
            )
        except Unparsed:
            pass
        raise Refusal(None, advice)

    def _literal(self, typed: str) -> JsonValue:
        if self.kind == DATE:
            return date.fromisoformat(typed).isoformat()
        value: JsonValue = json.loads(typed)
        json.dumps(value, allow_nan=False)
        if self.kind in (AMOUNT, "number") and type(value) not in (int, float):
            raise ValueError(typed)
        return value


def entry_of(name: str, place: Place, is_required: bool = True, depth: int = 0) -> Entry:
    kind, parts = _kind(place), list[Entry]()
    lists = [part for part in alternatives(place) if "array" in type_names(part)]
    if kinds_of(place) == {"array"} and not depth and len(lists) == 1 and "prefixItems" not in lists[0].schema:
        kind, parts = "list", [entry_of(name, items_of(lists[0]), depth=1)]
    elif depth < _DEEPEST and (members := members_of(place)):
        required = {each for part in alternatives(place) for each in part.schema.get("required", ())}
        kind, parts = "item", [entry_of(key, each, key in required, _DEEPEST) for key, each in members.items()]
    if kind == "item" and (takes_null(place) or not is_required):  # boxes could not say that there is none
        kind, parts = "json", []
    labels = [json.dumps(each, ensure_ascii=False) for each in labels_of(place) if each is not None and kind == "label"]
    return Entry(name, kind, description_of(place), takes_null(place), is_required, labels, parts)


def _kind(place: Place) -> str:
    schemas, kinds = [part.schema for part in alternatives(place)], kinds_of(place)
    if any(each is not None for each in labels_of(place)):
        return "label"
    if any(DATE in (each.get(PARSE), each.get("format")) for each in schemas):
        return DATE
    if any(each.get(PARSE) == AMOUNT for each in schemas):
        return AMOUNT
    if kinds == {"string"}:
        return "quote" if is_quote(place) else "text"
    return "number" if kinds and kinds <= {"number", "integer"} else "json"

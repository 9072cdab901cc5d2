"""A schema on one line, such as "customer, order number?, total: amount, team: billing|delivery, tags: [a|b]"."""

from __future__ import annotations

from ferrule.core.errors import Refusal, brief
from ferrule.core.quote import KEYWORD, PARSE
from ferrule.core.types import Json

_KINDS: dict[str, Json] = {
    "quote": {"type": "string", KEYWORD: True},
    "amount": {"type": "number", PARSE: "amount"},
    "date": {"type": "string", "format": "date", PARSE: "date"},
    "text": {"type": "string"},
    **{kind: {"type": kind} for kind in ("number", "integer", "boolean")},
}


def schema_of_fields(line: str) -> Json:
    properties: Json = {}
    for entry in filter(str.strip, line.split(",")):
        name, _, kind = (part.strip() for part in entry.partition(":"))
        is_optional = name.endswith("?") or kind.endswith("?")
        name, kind = name.removesuffix("?").strip(), kind.removesuffix("?").strip()
        if not name or name in properties or set(name) & set("[]|"):
            raise Refusal("fields", f"needs a name of its own for {brief(entry.strip())}, as in 'tags: [a|b]'")
        if kind.startswith("[") and kind.endswith("]"):
            properties[name] = {"type": "array", "items": _value(name, kind[1:-1].strip()), "uniqueItems": True}
        else:
            value = _value(name, kind)
            properties[name] = {"anyOf": [value, {"type": "null"}]} if is_optional else value
    if not properties:
        raise Refusal("fields", "names no field")
    return {"type": "object", "properties": properties, "required": [*properties], "additionalProperties": False}


def _value(name: str, kind: str) -> Json:
    labels = list(dict.fromkeys(label.strip() for label in kind.split("|")))
    if len(labels) > 1 and all(labels) and not set(kind) & set("[]"):
        return {"enum": labels}
    if (known := _KINDS.get(kind.lower() or "quote")) is None:
        kinds = f"{', '.join(_KINDS)}, labels such as a|b, or one of those in [ ]"
        raise Refusal("fields", f"has {brief(kind)} for {brief(name)}; give {kinds}")
    return dict(known)

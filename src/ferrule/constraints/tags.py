"""Structural tags: checks either form, and gives one tree of nodes by `type`."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from ferrule.constraints.spec import ConstraintError
from ferrule.core.errors import brief

Node = dict[str, Any]

_LIMITS = {"at_least_one": bool, "stop_after_first": bool}
# For each type of node, its required and its optional keys.
_NODES: dict[str, tuple[dict[str, Any], dict[str, Any]]] = {
    "const_string": ({"value": str}, {}),
    "json_schema": ({"json_schema": (dict, bool)}, {"style": str, "name": str}),
    "regex": ({"pattern": str}, {}),
    "grammar": ({"grammar": str}, {}),
    "any_text": ({}, {"excludes": list}),
    "sequence": ({"elements": list}, {}),
    "or": ({"elements": list}, {}),
    **{name: ({"content": dict}, {}) for name in ("optional", "plus", "star")},
    "tag": ({"begin": str, "content": dict, "end": (str, list)}, {}),
    "triggered_tags": ({"triggers": list, "tags": list}, _LIMITS | {"excludes": list}),
    "tags_with_separator": ({"tags": list, "separator": str}, _LIMITS),
}


def read_tags(whole: object) -> Node:
    if not isinstance(whole, dict) or whole.keys() - {"type"} not in ({"format"}, {"structures", "triggers"}):
        raise ConstraintError("a structural tag has `format`, or else `structures` and `triggers`, and no other keys")
    if "format" in whole:
        return _checked(whole["format"], "format")
    structures = whole["structures"]
    if not isinstance(structures, list) or not all(isinstance(each, dict) and "schema" in each for each in structures):
        raise ConstraintError("each of `structures` needs begin, schema and end")
    tags = [
        {key: value for key, value in each.items() if key != "schema"}
        | {"content": {"type": "json_schema", "json_schema": each["schema"]}}
        for each in structures
    ]
    return _checked({"type": "triggered_tags", "triggers": whole["triggers"], "tags": tags}, "structures")


def _checked(node: object, where: str, default_type: str | None = None) -> Node:
    kind = node.get("type", default_type) if isinstance(node, dict) else None
    if (
        not isinstance(node, dict)
        or not isinstance(kind, str)
        or kind not in _NODES
        or default_type not in (None, kind)
    ):
        raise ConstraintError(f"{where} needs a type among {default_type or ', '.join(_NODES)}, but is {brief(node)}")
    required, optional = _NODES[kind]
    node = {key: value for key, value in node.items() if value is not None}
    node["type"] = kind
    for key in (*required, *(node.keys() - {"type"})):
        if key not in required | optional:
            raise ConstraintError(f"{where} has the unknown key {brief(key)}")
        if not isinstance(node.get(key), (required | optional)[key]) or (key in required and node[key] == []):
            raise ConstraintError(f"{where}.{key} cannot be {brief(node.get(key))}")
    for key in ("triggers", "excludes", "end"):
        if isinstance(node.get(key), list) and not all(isinstance(each, str) and each for each in node[key]):
            raise ConstraintError(f"{where}.{key} should list texts that are not empty")
    if node.get("style", "json") != "json":
        raise ConstraintError(f"{where}.style can only be 'json'")
    if "content" in node:
        node["content"] = _checked(node["content"], f"{where}.content")
    for key, default in (("elements", None), ("tags", "tag")):
        if key in node:
            node[key] = [_checked(each, f"{where}.{key}[{index}]", default) for index, each in enumerate(node[key])]
    for tag in node.get("tags", ()) if "triggers" in node else ():
        if sum(map(tag["begin"].startswith, set(node["triggers"]))) != 1:
            raise ConstraintError(f"in {where}, {brief(tag['begin'])} should start with exactly one trigger")
    return node


def ends_of(tag: Node) -> list[str]:
    return [tag["end"]] if isinstance(tag["end"], str) else list(tag["end"])


def schemas_in(node: Node) -> Iterator[object]:
    if node["type"] == "json_schema":
        yield node["json_schema"]
    for inner in (*node.get("elements", ()), *node.get("tags", ()), *([node["content"]] if "content" in node else ())):
        yield from schemas_in(inner)

"""Checks tools and `tool_choice`, and states the calls that they allow as a structural tag."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass, replace
from typing import Literal, Required

from typing_extensions import TypedDict

from ferrule.admission.constraint_fields import as_source
from ferrule.admission.custom_tools import as_function, custom_of
from ferrule.constraints.schema.spelling import standard_schema
from ferrule.constraints.spec import Spec
from ferrule.constraints.tags import Node, read_tags
from ferrule.core.errors import Refusal, brief
from ferrule.core.types import Json
from ferrule.model.formats.tools import ToolFormat

_NAME = re.compile(r"[\w.:/-]{1,128}")
_SHORT_ID = {"type": "regex", "pattern": "[A-Za-z0-9]{9}"}
_MOST_TOOLS = 512
_NO_PARAMETERS = {"type": "object", "properties": {}, "additionalProperties": False}


class Function(TypedDict, total=False):
    name: Required[str]
    description: str
    parameters: Json
    strict: bool


class Tool(TypedDict):
    type: Literal["function"]
    function: Function


ToolChoice = Literal["auto", "required", "none"] | Tool


@dataclass(frozen=True)
class Toolbox:
    tools: list[Json]  # all of them, for the prompt
    schemas: dict[str, Json]  # of those that may be called
    required: bool
    named: bool
    parallel: bool
    custom: frozenset[str]  # the names of those that take free text

    def constraint(self, form: ToolFormat, content: Spec | None, style: Spec) -> Spec:
        """`content` constrains an answer that makes no call. `style` carries the options for JSON."""
        call = _or(*(self._call(name, form) for name in self.schemas))
        more = (
            [{"type": "star", "content": _sequence(_text(form.separator), call)}]
            if self.parallel and form.separator
            else []
        )
        tags = [
            {"type": "tag", "begin": opening, "content": _sequence(call, *more), "end": form.close}
            for opening in form.triggered_openings
        ]
        heads = {
            lead + name + form.middle: name for lead in form.leads for name in self.schemas if form.may_omit_trigger
        }
        beside_json = content is not None and content.kind == "json" and not self.required
        untriggered = [
            _sequence(_as_json_pieces(head) if beside_json else _text(head), self._arguments(name, form))
            for head, name in heads.items()
        ]
        if self.required:
            whole = _or(*tags, *untriggered)
        elif content:
            whole = _or(*tags, *untriggered, _as_node(content))
        else:
            whole = {"type": "triggered_tags", "triggers": form.triggers, "tags": tags, "stop_after_first": True}
            whole = _or(whole, *untriggered)
        return replace(
            style,
            kind="tags",
            source=json.dumps({"format": whole}),
            spares_odd_tools=len(self.schemas) > 1,
            notation=form.notation,
            reserved_starts=() if content else tuple(heads),
        )

    def _call(self, name: str, form: ToolFormat) -> Node:
        own_id = [_optional(_text(form.id_before_middle), _SHORT_ID)] if form.id_before_middle else []
        return _sequence(_text(name), *own_id, _text(form.middle), self._arguments(name, form))

    def _arguments(self, name: str, form: ToolFormat) -> Node:
        own_id = [_optional(_text(', "id": "'), _SHORT_ID, _text('"'))] if form.id_before_tail else []
        arguments = {"type": "json_schema", "json_schema": self.schemas[name], "name": name}
        return _sequence(arguments, *own_id, _text(form.tail))


def _as_json_pieces(head: str) -> Node:
    """The lexer never backs up, so a head that starts like a JSON answer must be cut where that answer would be."""
    return _sequence(
        *(
            {"type": "json_schema", "json_schema": {"const": piece}} if index % 2 else _text(piece)
            for index, piece in enumerate(head.split('"'))
        )
    )


def read_toolbox(tools: object, choice: object, parallel: bool) -> Toolbox | None:
    if not isinstance(tools, list | tuple | None) or len(tools or ()) > _MOST_TOOLS:
        raise Refusal("tools", f"should be a list of at most {_MOST_TOOLS} tools, but is {brief(tools)}")
    if not tools:
        if choice not in (None, "none", "auto"):
            raise Refusal("tool_choice", "needs tools to choose from")
        return None
    schemas: dict[str, Json] = {}
    customs = {index: custom for index, tool in enumerate(tools) if (custom := custom_of(tool))}
    tools = [as_function(customs[index], index) if index in customs else tool for index, tool in enumerate(tools)]
    for index, tool in enumerate(tools):
        name, schema = _read_tool(tool, index)
        if schemas.setdefault(name, schema) is not schema:
            raise Refusal("tools", f"holds two tools with one name: {name}")
    names, required, named = _read_choice(choice, list(schemas))
    if unknown := [name for name in names if not isinstance(name, str) or name not in schemas]:
        raise Refusal("tool_choice", f"names a function that is not among the tools: {brief(unknown[0])}")
    allowed = {str(name): schemas[str(name)] for name in names}
    custom_names = frozenset(custom["name"] for custom in customs.values())
    return Toolbox(tools, allowed, required, named, parallel and not named, custom_names)


def _function_of(tool: object) -> Json | None:
    function = tool.get("function") if isinstance(tool, dict) and tool.get("type", "function") == "function" else None
    return function if isinstance(function, dict) else custom_of(tool)


def _read_tool(tool: object, index: int) -> tuple[str, Json]:
    function = _function_of(tool)
    if function is None:
        raise Refusal("tools", f"tool {index} should be a function or a custom tool, but is {brief(tool)}")
    name, schema = function.get("name"), standard_schema(as_source("tools", function.get("parameters")))
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        raise Refusal("tools", f"tool {index} needs a name of letters, digits and _-.:/ but has {brief(name)}")
    if schema is not None and not (isinstance(schema, dict) and _may_be_object(schema.get("type", "object"))):
        raise Refusal("tools", f"tool {index} needs parameters of type object, but has {brief(schema)}")
    return name, (schema | {"type": "object"} if schema else dict(_NO_PARAMETERS))


def _may_be_object(types: object) -> bool:
    return "object" in (types if isinstance(types, list) else [types])


def _read_choice(choice: object, every: list[str]) -> tuple[list[object], bool, bool]:
    """The names that may be called, whether a call is required, and whether the caller named it."""
    if choice in (None, "auto", "required", "none"):
        return [] if choice == "none" else [*every], choice == "required", False
    if function := _function_of(choice):
        return [function.get("name")], True, True
    match choice:
        case {
            "type": "allowed_tools",
            "allowed_tools": {"mode": "auto" | "required" as mode, "tools": [_, *_] as some},
        }:
            return [(_function_of(tool) or {}).get("name") for tool in some], mode == "required", False
    raise Refusal("tool_choice", f"should be 'auto', 'required', 'none' or a named function, but is {brief(choice)}")


def _text(value: str) -> Node:
    return {"type": "const_string", "value": value}


def _sequence(*elements: Node) -> Node:
    return {"type": "sequence", "elements": list(elements)}


def _or(*elements: Node) -> Node:
    return {"type": "or", "elements": list(elements)}


def _optional(*elements: Node) -> Node:
    return {"type": "optional", "content": _sequence(*elements)}


def after_a_space(spec: Spec) -> Spec:
    return replace(spec, kind="tags", source=json.dumps({"format": _sequence(_text(" "), _as_node(spec))}))


def _as_node(spec: Spec) -> Node:
    match spec.kind:
        case "json":
            return {"type": "json_schema", "json_schema": spec.value}
        case "regex":
            return {"type": "regex", "pattern": spec.value}
        case "grammar":
            return {"type": "grammar", "grammar": spec.value}
        case "choice":
            return _or(*map(_text, spec.value))
    return read_tags(spec.value)

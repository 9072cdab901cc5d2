"""GET /openapi.json, generated from the types that the routes read their bodies with."""

from __future__ import annotations

from functools import cache
from typing import Any

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from ferrule.core.params import Checked
from ferrule.core.types import Json
from ferrule.core.version import __version__
from ferrule.server.body import SPELLINGS, Body, layout_of
from ferrule.server.route import BodyRoute, dialect_of
from ferrule.server.wire import json_response


async def serve(request: Request) -> Response:
    paths: Json = {}
    for route in request.app.routes:
        if route.include_in_schema:
            paths.setdefault(route.path_format, {}).update(_operations(route))
    return json_response({"openapi": "3.1.0", "info": {"title": "Ferrule", "version": __version__}, "paths": paths})


def _operations(route: Route) -> Json:
    error = {"description": "An error.", "content": {"application/json": {"schema": dialect_of(route).error_schema}}}
    operation: Json = {
        "responses": {"200": {"description": "The answer; docs/api.md gives its shape."}, "default": error}
    }
    if route.param_convertors:
        operation["parameters"] = [
            {"name": name, "in": "path", "required": True, "schema": {"type": "string"}}
            for name in route.param_convertors
        ]
    body = {}
    if isinstance(route, BodyRoute):
        body["requestBody"] = {"content": {route.body_type.media_type: {"schema": _body_schema(route.body_type)}}}
    methods = sorted((route.methods or set()) - {"HEAD"})
    return {method.lower(): operation | ({} if method == "GET" else body) for method in methods}


def _body_schema(body: type[Body]) -> Json:
    layout = layout_of(body)
    properties = {name: _properties(body)[name] for name in layout.plain}
    properties |= {name: _body_schema(nested) for name, nested in layout.nested.items()}
    for model, names in layout.flat.values():
        properties |= {spelled: _properties(model)[name] for name in names for spelled in SPELLINGS.get(name, [name])}
    for name in body.per_prompt:
        properties[name] = {"anyOf": [properties[name], {"type": "array", "items": properties[name]}]}
    required = [name for name in layout.plain if body.model_fields[name].is_required()]
    return {"type": "object", "properties": properties, "required": required}


@cache
def _properties(model: type[Checked]) -> Json:
    schema = model.model_json_schema()
    return {name: _inlined(each, schema.get("$defs", {})) for name, each in schema["properties"].items()}


def _inlined(node: Any, definitions: Json) -> Any:
    """Without references, titles and docstrings, which speak of the code and not of the API."""
    if isinstance(node, list):
        return [_inlined(each, definitions) for each in node]
    if not isinstance(node, dict):
        return node
    if "$ref" in node:
        return _inlined(definitions[node["$ref"].rpartition("/")[2]], definitions)
    return {
        key: _inlined(value, definitions)
        for key, value in node.items()
        if not (key in ("title", "description") and isinstance(value, str))
        and (key, value) != ("additionalProperties", False)  # admission decides which unknown keys it refuses
    }

"""The OpenAPI document. Field types come from the models that admission checks them with."""

from __future__ import annotations

from collections.abc import Iterable

from starlette.routing import Route

from ferrule.admission.pooling import POOLING_FIELDS, PoolingOptions
from ferrule.admission.request_input import Options
from ferrule.core.params import SamplingParams
from ferrule.core.types import Json
from ferrule.core.version import __version__
from ferrule.server.dialects.vllm.tokens import TOKENIZE_FIELDS
from ferrule.serving.observe.request_log import LogSettings

_TEXT, _FLAG, _COUNT = {"type": "string"}, {"type": "boolean"}, {"type": "integer", "minimum": -1}
_SCHEMA = {"type": ["object", "string"], "description": "A JSON schema."}


def _list(items: Json) -> Json:
    return {"type": "array", "items": items}


def _any_of(*options: Json) -> Json:
    return {"anyOf": list(options)}


def _object(properties: Json, *required: str) -> Json:
    return {"type": "object", "properties": properties, "required": list(required)}


def _bodies() -> dict[str, Json]:
    known = SamplingParams.model_json_schema()["properties"] | Options.model_json_schema()["properties"]
    ids = _list({"type": "integer", "minimum": 0})
    function = {"name": _TEXT, "description": _TEXT, "parameters": {"type": "object"}, "strict": _FLAG}
    tool = _object({"type": {"const": "function"}, "function": _object(function, "name")}, "type", "function")
    known |= {"tools": _list(tool), "tool_choice": _any_of({"enum": ["auto", "required", "none"]}, tool)}
    kinds = {"json": _SCHEMA, "regex": _TEXT, "choice": _list(_TEXT), "grammar": _TEXT, "whitespace_pattern": _TEXT}
    switches = dict.fromkeys(["json_object", "disable_any_whitespace", "disable_additional_properties"], _FLAG)
    known["structured_outputs"] = _object(kinds | switches | {"structural_tag": _SCHEMA})
    format_type = {"type": {"enum": ["text", "json_object", "json_schema", "structural_tag"]}}
    named_schema = {"name": _TEXT, "schema": _SCHEMA, "strict": _FLAG}
    constraints = {f"guided_{name}": kind for name, kind in kinds.items()} | {
        "response_format": _object(format_type | {"json_schema": _object(named_schema, "schema")}, "type"),
        "json_schema": _SCHEMA,
        "regex": _TEXT,
        "ebnf": _TEXT,
        "structural_tag": _SCHEMA,
    }
    known |= {"lora_path": _TEXT, "decoder_prompt": _any_of(_TEXT, ids)}
    image = _object({"type": {"const": "image_url"}, "image_url": _object({"url": _TEXT}), "uuid": _TEXT}, "type")
    content = _any_of(_TEXT, _list(_any_of(_object({"type": {"const": "text"}, "text": _TEXT}, "type", "text"), image)))
    roles = {"enum": ["system", "developer", "user", "assistant", "tool"]}
    messages = _list(_object({"role": roles, "content": content}, "role", "content")) | {"minItems": 1}
    common = {"model": _TEXT, "stream": _FLAG, "request_id": _TEXT, "return_token_ids": _FLAG}
    choices = common | known | constraints | {"return_tokens_as_token_ids": _FLAG, "return_token_details": _FLAG}
    choices["stream_options"] = _object({"include_usage": _FLAG, "continuous_usage_stats": _FLAG})
    texts, id_lists = _any_of(_TEXT, _list(_TEXT)), _any_of(ids, _list(ids))
    sampling = {name: known[name] for name in SamplingParams.model_fields if "logprobs" not in name} | constraints
    sampling = _object(sampling | {"max_new_tokens": known["max_tokens"], "stop_regex": known["stop_regex"]})
    generate = {
        "text": texts,
        "input_ids": id_lists,
        "input_embeds": _list(_list({"type": "number"})),
        "image_data": texts,
        "lora_path": texts,
        "sampling_params": _any_of(sampling, _list(sampling)),
        "rid": texts,
    }
    generate |= dict.fromkeys(["stream", "return_logprob", "return_text_in_logprobs"], _FLAG)
    generate |= {"top_logprobs_num": _COUNT, "logprob_start_len": _COUNT, "token_ids_logprob": ids}
    responses = {name: known[name] for name in ("temperature", "top_p", "parallel_tool_calls", "on_length")} | common
    responses |= {"input": _any_of(_TEXT, messages), "instructions": _TEXT, "max_output_tokens": known["max_tokens"]}
    responses |= {"text": _object({"format": _object(format_type | named_schema, "type")})}
    responses |= {"tools": _list(_object(function | {"type": {"const": "function"}}, "type", "name"))}
    tokenize = {name: known[name] for name in TOKENIZE_FIELDS} | {"prompt": _TEXT, "messages": messages}
    pooling = {name: (known | PoolingOptions.model_json_schema()["properties"])[name] for name in POOLING_FIELDS}
    inputs = pooling | {"model": _TEXT, "input": _any_of(texts, id_lists), "messages": messages}
    vectors = inputs | {"encoding_format": {"enum": ["float", "base64"]}}
    score = _object(pooling | {"text_1": texts, "text_2": texts}, "text_1", "text_2")
    rerank = _object(pooling | {"query": _TEXT, "documents": _list(_TEXT), "top_n": _COUNT}, "query", "documents")
    return {
        "/v1/embeddings": _object(vectors),
        "/pooling": _object(vectors | {"task": {"enum": ["embed", "token_embed", "classify", "score"]}}),
        "/classify": _object(
            inputs | {"labels": _list(_TEXT), "instructions": _TEXT, "show_labels": _FLAG, "calibrate": _FLAG}
        ),
        "/encode": _object(pooling | {"text": texts, "input_ids": id_lists, "rid": texts}),
        **dict.fromkeys(["/score", "/v1/score"], score),
        **dict.fromkeys(["/rerank", "/v1/rerank", "/v2/rerank"], rerank),
        "/v1/load_lora_adapter": _object({"lora_name": _TEXT, "lora_path": _TEXT, "load_inplace": _FLAG}),
        "/v1/unload_lora_adapter": _object({"lora_name": _TEXT}, "lora_name"),
        "/v1/chat/completions": _object(
            choices | {"messages": messages, "logprobs": _FLAG, "top_logprobs": _COUNT}, "messages"
        ),
        "/v1/completions": _object(choices | {"prompt": _any_of(texts, id_lists), "prompt_embeds": texts}),
        "/v1/responses": _object(responses, "input"),
        "/v1/constraints/check": _object(constraints | {name: known[name] for name in ("structured_outputs", "tools")}),
        "/generate": _object(generate | {"priority": known["priority"]}),
        "/tokenize": _object(tokenize | {"return_token_strs": _FLAG}),
        "/detokenize": _object({"tokens": ids}, "tokens"),
        "/abort_request": _object({"rid": _TEXT, "abort_all": _FLAG}),
        "/configure_logging": _object(LogSettings.model_json_schema()["properties"]),
    }


def document(routes: Iterable[Route]) -> Json:
    bodies, paths = _bodies(), {}
    error = _object(
        {"error": _object({"message": _TEXT, "type": _TEXT, "param": {"type": ["string", "null"]}})}, "error"
    )
    responses = {
        "200": {"description": "The answer; docs/api.md gives its shape."},
        "default": {"description": "An error.", "content": {"application/json": {"schema": error}}},
    }
    for route in (route for route in routes if route.include_in_schema):
        operation: Json = {"responses": responses}
        if route.param_convertors:
            operation["parameters"] = [
                {"name": name, "in": "path", "required": True, "schema": _TEXT} for name in route.param_convertors
            ]
        body = (
            {"requestBody": {"content": {"application/json": {"schema": bodies[route.path]}}}}
            if route.path in bodies
            else {}
        )
        methods = sorted((route.methods or set()) - {"HEAD"})
        paths[route.path_format] = {method.lower(): operation | ({} if method == "GET" else body) for method in methods}
    return {"openapi": "3.1.0", "info": {"title": "Ferrule", "version": __version__}, "paths": paths}

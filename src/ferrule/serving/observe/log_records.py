"""What a request log says of a job, in SGLang's shapes. All of it runs on a log target's thread."""

from __future__ import annotations

import json
from collections.abc import Callable
from datetime import datetime
from typing import Any

from ferrule.admission.request_input import RequestInput
from ferrule.core.params import given_fields
from ferrule.core.request import Request
from ferrule.core.types import Json
from ferrule.model.vocabulary import Vocabulary
from ferrule.serving.answer import Answer
from ferrule.serving.job import Job
from ferrule.serving.reports import meta_info

REPLAY_FORMAT = 1
_NOT_SAMPLING = {"chat_template_kwargs", "cache_salt", "lora_path", "decoder_prompt"}  # these hold content or secrets
_SHORT_LIMIT = 2048
_SGLANG_NAMES = {"max_tokens": "max_new_tokens", "min_tokens": "min_new_tokens", "seed": "sampling_seed"}
_LABELS = {"request.received.openai": "Receive OpenAI", "request.received": "Receive", "request.finished": "Finish"}
_LINE_BREAKS = {code: f"\\u{code:04x}" for code in (0x85, 0x2028, 0x2029)}


def openai_record(job: Job, level: int, vocabulary: Vocabulary) -> Json:
    return {"obj": {name: value for name, value in job.caller.body.items() if value is not None}}


def received_record(job: Job, level: int, vocabulary: Vocabulary) -> Json:
    items = [_request_item(job, index, level, vocabulary) for index in range(len(job.inputs))]
    names = dict.fromkeys(name for item in items for name in item)
    request = items[0] if len(items) == 1 else {name: [item.get(name) for item in items] for name in names}
    return {"rid": job.id, "obj": {"rid": job.id, **request, "stream": job.caller.stream}}


def finished_record(job: Job, level: int, vocabulary: Vocabulary) -> Json:
    record = received_record(job, level, vocabulary)
    if level == 3 and job.caller.route:
        seeds = [request.sampling.seed for request in job.requests]
        adapters = [request.adapter and request.adapter.name for request in job.requests]
        record["obj"]["replay"] = {
            "format": REPLAY_FORMAT,
            "route": job.caller.route,
            "body": job.caller.body,
            "seeds": seeds,
        } | ({"adapters": adapters} if any(adapters) else {})
        if job.contracts and (today := job.contracts[0].today):
            record["obj"]["replay"]["today"] = today
    outs = [_out_item(job, answer, level) for answer in job.answers or [Answer(index=0, prompt_index=0)]]
    return record | {"out": outs[0] if len(outs) == 1 else outs}


def _request_item(job: Job, index: int, level: int, vocabulary: Vocabulary) -> Json:
    request_input, request = job.inputs[index], job.requests[index] if job.requests else None
    item: Json = {}
    if level >= 2:
        item |= _content(request_input, request, vocabulary)
    if level >= 1:
        item["sampling_params"] = _sampling_params(request_input) | (
            {"sampling_seed": request.sampling.seed} if request else {}
        )
    return item | ({"priority": request.priority} if request else {})


def _content(request_input: RequestInput, request: Request | None, vocabulary: Vocabulary) -> Json:
    others = {
        "text_pair": request_input.pair,
        "input_embeds": request_input.embeddings,
        "image_data": (request_input.media or {}).get("image"),
        "mm_hashes": (request and request.media_ids) or None,
        "lora_path": request.adapter.name if request and request.adapter else request_input.adapter,
        "decoder_prompt": request_input.options.decoder_prompt,
    }
    given = {name: value for name, value in others.items() if value is not None}
    return _prompt(request_input, request, vocabulary) | given


def _prompt(request_input: RequestInput, request: Request | None, vocabulary: Vocabulary) -> Json:
    given = request_input.prompt
    if isinstance(given, str):
        return {"text": given, "input_ids": None}
    is_read = request and request_input.embeddings is None and not (request.source and given)
    ids = request.prompt if request and is_read else given
    if ids and all(0 <= token < 2**32 for token in ids):
        return {"text": vocabulary.decode(ids), "input_ids": ids}
    return {"text": ids or None, "input_ids": None}


def _sampling_params(request_input: RequestInput) -> Json:
    fields = given_fields(request_input.params) | given_fields(request_input.options)
    fields |= given_fields(request_input.pooling)
    shown = {_SGLANG_NAMES.get(name, name): fields[name] for name in sorted(fields.keys() - _NOT_SAMPLING)}
    return shown | request_input.constraints.by_param()


def _out_item(job: Job, answer: Answer, level: int) -> Json:
    meta = meta_info(job, answer, discreet=level < 2)
    if answer.pooled is not None and level >= 2:
        return {"embedding": answer.pooled.tolist(), "meta_info": meta}
    return {"text": answer.text, "output_ids": answer.tokens, "meta_info": meta} if level >= 2 else {"meta_info": meta}


def input_class(job: Job) -> str:
    """SGLang's name for the request, which a text record shows."""
    return "EmbeddingReqInput" if job.inputs and job.inputs[0].task != "generate" else "GenerateReqInput"


def line(event: str, when: float, record: Json, headers: Json, level: int, style: str, class_name: str) -> str:
    limit = _SHORT_LIMIT if level == 2 else 1 << 30
    head = {key: record[key] for key in ("rid", "obj") if key in record}
    record = head | ({"headers": headers} if headers else {}) | record
    moment = datetime.fromtimestamp(when)
    if style == "json":
        whole = {"timestamp": moment.isoformat(timespec="microseconds"), "event": event, **_as_json(record, limit)}
        return json.dumps(whole, ensure_ascii=False).translate(_LINE_BREAKS)
    shown = {key: _as_text(value, limit) for key, value in record.items() if key != "rid"}
    if "rid" in record:
        shown["obj"] = f"{class_name}(" + ", ".join(f"{k}={_as_text(v, limit)}" for k, v in record["obj"].items()) + ")"
    return f"[{moment:%Y-%m-%d %H:%M:%S}] {_LABELS[event]}: " + ", ".join(
        f"{key}={text}" for key, text in shown.items()
    )


def _as_text(value: Any, limit: int) -> str:
    if isinstance(value, dict):
        members = [f"{key!r}: {_as_text(each, limit)}" for key, each in value.items()]  # a generator takes more stack
        return "{" + ", ".join(members) + "}"
    value = list(value) if isinstance(value, tuple) else value
    if isinstance(value, str | list) and len(value) > limit:
        return f"{value[: limit // 2]!r} ... {value[-limit // 2 :]!r}"
    return repr(value)


def _as_json(value: Any, limit: int) -> Any:
    if isinstance(value, dict):
        return {str(key): _as_json(each, limit) for key, each in value.items()}
    if isinstance(value, str):
        return value if len(value) <= limit else f"{value[: limit // 2]}...{value[-limit // 2 :]}"
    if isinstance(value, list | tuple):
        kept = value if len(value) <= limit else [*value[: limit // 2], "...", *value[-limit // 2 :]]
        return [_as_json(each, limit) for each in kept]
    is_json = isinstance(value, int | None) or (isinstance(value, float) and abs(value) < float("inf"))
    return value if is_json else _as_json(str(value), limit)


Record = Callable[[Job, int, Vocabulary], Json]

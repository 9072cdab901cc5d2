"""Dynamo's requests and replies in token ids. Like any dialect, it only renames."""

from __future__ import annotations

from ferrule.admission.request_input import FIELDS, RequestInput
from ferrule.core.errors import Refusal, brief
from ferrule.core.types import Json
from ferrule.model.vocabulary import Vocabulary
from ferrule.server.body import Body
from ferrule.serving.answer import Answer
from ferrule.serving.job import Job

_STOP_IDS = ("stop_token_ids", "stop_token_ids_visible", "stop_token_ids_hidden")
_FOR_THE_FRONTEND = ("skip_special_tokens", "formatted_prompt", "return_tokens_as_token_ids")
_NOT_READ = ("multi_modal_data", "prompt_embeds", "mm_processor_kwargs")


def read_request(request: Json, vocabulary: Vocabulary) -> RequestInput:
    for name in _NOT_READ:
        if request.get(name):
            raise Refusal(name, "is not supported under Dynamo")
    body = Body({})
    for section in ("stop_conditions", "sampling_options", "output_options"):
        body.rest |= Body(request.get(section) or {}).rest
    body.rest |= Body((request.get("extra_args") or {}).get("sampling_options") or {}).rest
    body.take(*_FOR_THE_FRONTEND)
    stop_ids = {token for name in _STOP_IDS for token in body.rest.pop(name, ())}.difference(vocabulary.eos_ids)
    constraints, fields = body.take_constraints(), body.take_fields(FIELDS)
    if body.rest:
        raise Refusal(str(next(iter(body.rest))), f"is not supported, but is {brief(next(iter(body.rest.values())))}")
    if fields.get("prompt_logprobs") is not None:
        raise Refusal("prompt_logprobs", "is not supported under Dynamo")
    if constraints and (fields.get("stop") or stop_ids):
        name = "stop" if fields.get("stop") else "stop_token_ids"
        raise Refusal(
            name, "cannot be combined with a constraint here, since Dynamo's frontend would cut the answer at it"
        )
    routing = Body(request.get("routing") or {}).rest
    fields |= {"stop_token_ids": sorted(stop_ids), "cache_salt": routing.get("cache_salt")}
    if routing.get("lora_name"):
        fields["lora_path"] = routing["lora_name"]
    if isinstance(priority := routing.get("priority"), int):
        fields["priority"] = -priority  # in Dynamo, a higher one runs first
    return RequestInput(
        prompt=request.get("token_ids"),
        fields=fields,
        constraints=constraints,
        spelling=body.spelling,
        on_length="error" if _calls_tools(constraints.get("guided_decoding")) else None,
    )


def _calls_tools(guided: object) -> bool:
    """As the frontend spells tools. A call gets executed, so it is never closed with made-up values."""
    match guided:
        case {"structural_tag": tag} if tag:
            return True
        case {"json": {"type": "array", "items": {"anyOf": [{"properties": {"name": _, "parameters": _}}, *_]}}}:
            return True
    return False


def chunk_for(job: Job, update: Answer, vocabulary: Vocabulary) -> Json:
    chunk: Json = {"token_ids": update.tokens, "index": update.index}
    if update.scores:
        chunk["log_probs"] = [score.logprob for score in update.scores]
        chunk["top_logprobs"] = [
            [
                {"rank": rank, "token_id": token, "token": vocabulary.token_text(token), "logprob": logprob}
                for rank, (token, logprob) in enumerate(
                    zip(score.top_tokens.tolist(), score.top_logprobs.tolist(), strict=True), 1
                )
            ]
            for score in update.scores
        ]
    if update.finish:
        chunk["finish_reason"] = update.finish.reason
        chunk["completion_usage"] = job.usage()
    return chunk

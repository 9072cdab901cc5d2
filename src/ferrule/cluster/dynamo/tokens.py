"""Dynamo's requests and replies in token ids. Like any dialect, it only renames."""

from __future__ import annotations

from ferrule.admission.request_input import RequestInput
from ferrule.admission.tokens import text_or_ids
from ferrule.admission.unsupported import UNSUPPORTED
from ferrule.core.errors import Refusal, brief
from ferrule.core.params import with_fields
from ferrule.core.types import Json
from ferrule.model.vocabulary import Vocabulary
from ferrule.server.body import Body, Sent, without_nulls
from ferrule.server.dialects.openai.dialect import usage
from ferrule.server.fields import AllOptions, AllParams, Constraints
from ferrule.serving.answer import Answer
from ferrule.serving.job import Job

_STOP_IDS = ("stop_token_ids", "stop_token_ids_visible", "stop_token_ids_hidden")
_FOR_THE_FRONTEND = ("skip_special_tokens", "formatted_prompt", "return_tokens_as_token_ids")
_NOT_READ = ("multi_modal_data", "prompt_embeds", "mm_processor_kwargs")


class _Sections(Body):
    """The request's sections, merged."""

    params: AllParams
    options: AllOptions
    constraints: Constraints


def read_request(request: Json, vocabulary: Vocabulary) -> RequestInput:
    for name in _NOT_READ:
        if request.get(name):
            raise Refusal(name, "is not supported under Dynamo")
    sections = [request.get(name) for name in ("stop_conditions", "sampling_options", "output_options")]
    sections.append((request.get("extra_args") or {}).get("sampling_options"))
    sent = Sent({name: value for section in sections for name, value in without_nulls(section or {}).items()})
    sent.take(_FOR_THE_FRONTEND)
    stop_ids = {token for name in _STOP_IDS for token in sent.rest.pop(name, ())}.difference(vocabulary.eos_ids)
    body, unsupported = _Sections.read(sent), sent.take(UNSUPPORTED)
    sent.raise_fault()
    for name, value in sent.rest.items():
        raise Refusal(str(name), f"is not supported, but is {brief(value)}")
    if body.params.prompt_logprobs is not None:
        raise Refusal("prompt_logprobs", "is not supported under Dynamo")
    if body.constraints.by_param() and (body.params.stop or stop_ids):
        name = "stop" if body.params.stop else "stop_token_ids"
        raise Refusal(
            name, "cannot be combined with a constraint here, since Dynamo's frontend would cut the answer at it"
        )
    routing = request.get("routing") or {}
    placement = {"cache_salt": routing.get("cache_salt"), "lora_path": routing.get("lora_name") or None}
    if isinstance(priority := routing.get("priority"), int):
        placement["priority"] = -priority  # in Dynamo, a higher one runs first
    thinks_first = bool(request.get("require_reasoning"))  # and only then does the constraint begin
    if thinks_first:
        placement["chat_template_kwargs"] = {"enable_thinking": True}
    # Otherwise a constraint begins at once, and so leaves no thought to limit.
    budget = body.params.thinking_token_budget if thinks_first or not body.constraints.by_param() else None
    return RequestInput(
        prompt=text_or_ids("prompt", request.get("token_ids")),
        is_rendered_chat=thinks_first or budget is not None,
        params=with_fields(body.params, stop_token_ids=sorted(stop_ids), thinking_token_budget=budget),
        options=with_fields(body.options, **without_nulls(placement)),
        constraints=body.constraints,
        unsupported=unsupported,
        reads_only_tokens=True,
        spelling=sent.spelling,
    )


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
        chunk["completion_usage"] = usage(job)
    return chunk

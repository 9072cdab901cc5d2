"""The body of SGLang's /generate."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace
from typing import Annotated, ClassVar, TypeGuard

from pydantic import Field, SkipValidation

from ferrule.admission.request_input import Options, RequestInput
from ferrule.admission.unsupported import UNSUPPORTED
from ferrule.core.errors import Refusal
from ferrule.core.params import SamplingParams, TokenIds, expecting, given_fields, with_fields
from ferrule.core.prompt_batch import is_batch
from ferrule.server.body import Body, Flat, Sent
from ferrule.server.exchange import ExchangeBody
from ferrule.server.fields import Constraints, checked_id, each_prompt
from ferrule.server.wire import check_shared

_DEFAULT_MAX_TOKENS = 128
_PROMPTS = ("text", "input_ids", "input_embeds")
_VARYING = ["sampling_params", "rid", "return_logprob", "top_logprobs_num", "logprob_start_len", "token_ids_logprob"]
_VARYING += ["priority", "cache_salt", "extra_key", "lora_path", "image_data"]
_TOP_LEVEL_OPTIONS = ["priority", "cache_salt", "data_parallel_rank", "lora_path", "decoder_prompt"]
_SPELLING = {
    "max_tokens": "max_new_tokens",
    "logprobs": "top_logprobs_num",
    "prompt_logprobs": "top_logprobs_num",
    "logprob_token_ids": "token_ids_logprob",
    "first_scored_position": "logprob_start_len",
    "multi_modal_data": "image_data",
}


class SamplingBody(Body):
    params: Annotated[SamplingParams, Flat(without=["logprobs", "prompt_logprobs", "structured_outputs"])]
    options: Annotated[
        Options, Flat(without=["logprob_token_ids", "first_scored_position", "echo", "return_token_probs"])
    ]
    constraints: Constraints
    stream_interval: SkipValidation[int | None] = None  # a stream has every step, whatever this says


class GenerateBody(ExchangeBody):
    """For one prompt."""

    per_prompt: ClassVar[Collection[str]] = (*_PROMPTS, *_VARYING)

    text: Annotated[str, expecting("text")] | None = None
    input_ids: Annotated[TokenIds, expecting("a list of token ids")] | None = None
    input_embeds: SkipValidation[list[list[float]] | None] = None  # admission checks their shape
    image_data: SkipValidation[str | list[str] | None] = None
    rid: SkipValidation[str | None] = None
    sampling_params: SamplingBody
    return_logprob: bool = False
    return_text_in_logprobs: bool = False
    top_logprobs_num: Annotated[int, Field(ge=-1)] = 0
    logprob_start_len: Annotated[int, Field(ge=-1)] = -1
    token_ids_logprob: Annotated[TokenIds, Field(max_length=1024)] = Field(default=[])
    params: Annotated[SamplingParams, Flat(only=["on_length"])]
    options: Annotated[Options, Flat(only=_TOP_LEVEL_OPTIONS)]
    constraints: Constraints

    def as_input(self) -> RequestInput:
        inner = self.sampling_params
        unsupported = self.sent.take(UNSUPPORTED) | inner.sent.take(UNSUPPORTED)
        inner.sent.refuse_rest("sampling_params")
        params = with_fields(self.params, **given_fields(inner.params))
        if params.max_tokens is None and "max_new_tokens" not in inner.sent.nulls:
            params = with_fields(params, max_tokens=_DEFAULT_MAX_TOKENS)
        request_input = RequestInput(
            id=None if self.rid is None else checked_id("rid", self.rid),
            prompt=(self.input_ids or ()) if self.text is None else self.text,
            embeddings=self.input_embeds,
            media={"image": self.image_data} if self.image_data else None,
            params=params,
            options=with_fields(self.options, **given_fields(inner.options)),
            constraints=with_fields(self.constraints, **given_fields(inner.constraints)),
            unsupported=unsupported,
            spelling=_SPELLING | self.sent.spelling | inner.sent.spelling | {"prompt": _prompt_field(self.sent)},
            model_defaults=False,
            may_only_score=True,
        )
        return self._with_scoring(request_input)

    def _with_scoring(self, request_input: RequestInput) -> RequestInput:
        top, listed, start = self.top_logprobs_num, self.token_ids_logprob, self.logprob_start_len
        if not self.return_logprob:
            if top or listed:
                raise Refusal("top_logprobs_num" if top else "token_ids_logprob", "needs return_logprob to be true")
            return request_input
        params = with_fields(request_input.params, logprobs=top)
        options = with_fields(request_input.options, logprob_token_ids=listed)
        if start != -1:
            params = with_fields(params, prompt_logprobs=top)
            options = with_fields(options, first_scored_position=start)
        return replace(request_input, params=params, options=options)


def split_batch(sent: Sent) -> list[Sent] | None:
    """What was sent for each prompt, or None if it is no batch."""
    name = _prompt_field(sent)
    given = sent.rest[name]
    if not is_batch(given) or (name == "input_embeds" and not is_batch(given[0])):  # or else one prompt's rows
        return None
    prompts, batch = each_prompt(name, given), []
    varying = {name, *(key for key in _VARYING if _varies(sent.rest.get(key), key))}
    check_shared([value for key, value in sent.rest.items() if key not in varying], len(prompts))
    for index, prompt in enumerate(prompts):
        own = {key: _entry(key, sent.rest[key], index, len(prompts)) for key in _VARYING if key in sent.rest}
        batch.append(Sent(sent.rest | own | {name: prompt}, sent.faults))
    return batch


def _prompt_field(sent: Sent) -> str:
    given = [name for name in _PROMPTS if name in sent.given]
    if len(given) != 1:
        raise Refusal("text", "or else input_ids or input_embeds is required, and only one of them")
    return given[0]


def _varies(value: object, name: str) -> TypeGuard[list[object]]:
    """Whether it has an entry for each prompt."""
    return isinstance(value, list) and not (
        name == "token_ids_logprob" and all(isinstance(each, int) for each in value)
    )


def _entry(name: str, value: object, index: int, count: int) -> object:
    if not _varies(value, name):
        return value
    if len(value) != count:
        raise Refusal(name, f"has {len(value)} entries for {count} prompts")
    return value[index]

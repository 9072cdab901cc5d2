"""The Python API's prompts and conversations as inputs."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from ferrule.admission.constraint_fields import ConstraintFields
from ferrule.admission.request_input import Options, RequestInput
from ferrule.admission.tokens import text_or_ids
from ferrule.core.errors import Refusal, brief
from ferrule.core.params import LoRARequest, SamplingParams, given_fields
from ferrule.core.types import Json

T = TypeVar("T")

Prompt = str | Mapping[str, Any]
Conversation = Sequence[Mapping[str, Any]]
Params = SamplingParams | Sequence[SamplingParams] | None
Adapters = LoRARequest | Sequence[LoRARequest | None] | None

_CONTENTS = ("prompt_embeds", "prompt_token_ids", "prompt")  # the first that is given wins
_KEYS = (*_CONTENTS, "multi_modal_data", "multi_modal_uuids", "cache_salt")


def prompt_inputs(prompts: Prompt | Sequence[Prompt], params: Params, adapters: Adapters) -> list[RequestInput]:
    return _with_params([prompt_input(prompt) for prompt in as_batch(prompts)], params, adapters)


def chat_inputs(messages: object, params: Params, adapters: Adapters, options: Options) -> list[RequestInput]:
    is_batch = isinstance(messages, list | tuple) and all(isinstance(item, list | tuple) for item in messages)
    batch: Any = messages if is_batch else [messages]
    inputs = [RequestInput(messages=item, options=options, spelling={"prompt": "messages"}) for item in batch]
    return _with_params(inputs, params, adapters)


def stream_input(prompt: Any, params: SamplingParams | None, adapter: LoRARequest | None) -> RequestInput:
    if isinstance(prompt, str | Mapping):
        return prompt_inputs(prompt, params, adapter)[0]
    return _with_params([RequestInput(messages=prompt, spelling={"prompt": "messages"})], params, adapter)[0]


def as_batch(prompts: Prompt | Iterable[Prompt]) -> list[Any]:
    return [prompts] if isinstance(prompts, str | Mapping) else list(prompts)


def prompt_input(prompt: object) -> RequestInput:
    parts, decoder_prompt = _parts(prompt, (*_KEYS, "encoder_prompt", "decoder_prompt")), None
    if "decoder_prompt" in parts:
        decoder = _parts(parts["decoder_prompt"], ("prompt_token_ids", "prompt"))
        if decoder:
            decoder_prompt = text_or_ids("decoder_prompt", decoder.get("prompt_token_ids", decoder.get("prompt")))
    if "encoder_prompt" in parts:
        if any(name in parts for name in _CONTENTS):
            raise Refusal("encoder_prompt", "cannot be combined with another prompt")
        parts |= _parts(parts["encoder_prompt"], _KEYS)
    name = next((name for name in _CONTENTS if name in parts), "prompt")
    return RequestInput(
        prompt=() if name == "prompt_embeds" else text_or_ids(name, parts.get(name, ())),
        embeddings=parts.get("prompt_embeds"),
        media=_by_modality(parts, "multi_modal_data"),
        media_ids=_by_modality(parts, "multi_modal_uuids"),
        options=Options(cache_salt=parts.get("cache_salt"), decoder_prompt=decoder_prompt),
        spelling={"prompt": name},
    )


def _by_modality(parts: Json, name: str) -> Mapping[str, object] | None:
    value = parts.get(name)
    if not isinstance(value, Mapping | None):
        raise Refusal(name, f"should be a dict such as {{'image': ...}}, but is {brief(value)}")
    return value


def _parts(prompt: object, keys: Sequence[str]) -> Json:
    parts = {"prompt": prompt} if isinstance(prompt, str) else prompt
    if not isinstance(parts, Mapping):
        raise Refusal("prompts", f"should hold text or dicts such as {{'prompt_token_ids': ids}}, not {brief(prompt)}")
    given = {key: value for key, value in parts.items() if value is not None}
    if unknown := [key for key in given if key not in keys]:
        raise Refusal(str(unknown[0]), "is not supported in a prompt")
    return given


def _with_params(inputs: list[RequestInput], params: Params, adapters: Adapters) -> list[RequestInput]:
    each_params = _one_each("sampling_params", params, SamplingParams, len(inputs))
    each_adapter = _one_each("lora_request", adapters, LoRARequest, len(inputs))
    return list(map(configured, inputs, each_params, each_adapter))


def configured(request_input: RequestInput, params: SamplingParams | None, adapter: LoRARequest | None) -> RequestInput:
    fields = given_fields(params) if params else {}
    constraints = ConstraintFields(structured_outputs=fields.pop("structured_outputs", None))
    return replace(
        request_input,
        params=SamplingParams(**fields),  # checked again, since the caller may have assigned to a field
        constraints=constraints,
        lora_request=adapter,
        spelling={**request_input.spelling, **({"model": "lora_request"} if adapter else {})},
    )


def _one_each(name: str, given: object, kind: type[T], count: int) -> Sequence[T | None]:
    if given is None or isinstance(given, kind):
        return [given] * count
    if (
        not isinstance(given, Sequence)
        or len(given) != count
        or not all(isinstance(each, kind | None) for each in given)
    ):
        raise Refusal(name, f"should be one {kind.__name__}, or one for each of the {count} prompts")
    return given

"""vLLM's arguments that apply to a whole call: `priority`, `tokenization_kwargs` and `trace_headers`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from ferrule.admission.request_input import RequestInput
from ferrule.core.errors import Refusal, brief, in_callers_words
from ferrule.core.params import with_fields
from ferrule.core.types import Json

Priorities = int | Sequence[int] | None
Tokenization = Mapping[str, Any] | None
TraceHeaders = Mapping[str, str] | None

_PARAM = "tokenization_kwargs"
_OPTIONS = ("add_special_tokens", "truncate_prompt_tokens", "truncation_side")


def with_call_options(
    inputs: list[RequestInput], priority: Priorities, tokenization: Tokenization
) -> list[RequestInput]:
    if priority is None and tokenization is None:
        return inputs
    priorities = priority if isinstance(priority, Sequence) else [priority] * len(inputs)
    if len(priorities) != len(inputs):
        raise Refusal("priority", f"should be one number, or one for each of the {len(inputs)} prompts")
    fields = _tokenizing_options(tokenization)
    spelling, changed = dict.fromkeys(fields, _PARAM), []
    for each, own in zip(inputs, priorities, strict=True):
        with in_callers_words(spelling):
            options = with_fields(each.options, **fields, **({} if own is None else {"priority": own}))
        changed.append(replace(each, options=options, spelling={**each.spelling, **spelling}))
    return changed


def _tokenizing_options(given: Tokenization) -> Json:
    if not isinstance(given, Mapping | None):
        raise Refusal(_PARAM, f"should be a dict, but is {brief(given)}")
    fields = {name: value for name, value in (given or {}).items() if value is not None}
    # In the words of Transformers' tokenizers, which cut the end.
    truncation, length = fields.pop("truncation", None), fields.pop("max_length", None)
    if truncation not in (None, True, False, "longest_first", "do_not_truncate"):
        raise Refusal(_PARAM, f"needs a truncation of True or False, but has {brief(truncation)}")
    if truncation in (True, "longest_first") or (truncation is None and length is not None):
        fields = {"truncate_prompt_tokens": -1 if length is None else length, "truncation_side": "right"} | fields
    if unknown := [name for name in fields if name not in _OPTIONS]:
        raise Refusal(_PARAM, f"has a key that is not supported: {brief(unknown[0])}")
    return fields


def read_trace_headers(given: TraceHeaders) -> dict[str, str]:
    if given is None:
        return {}
    if not isinstance(given, Mapping) or not all(isinstance(each, str) for pair in given.items() for each in pair):
        raise Refusal("trace_headers", f"should be a dict of texts, but is {brief(given)}")
    return {name.lower(): value for name, value in given.items()}

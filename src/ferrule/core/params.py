"""How to generate: the fields that every door takes, with their types and ranges."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from os import PathLike
from typing import Annotated, Any, Literal, TypeVar

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    SkipValidation,
    ValidationError,
    WrapValidator,
)

from ferrule.core.errors import Refusal, brief


def _as_list(value: object) -> object:
    return [value] if isinstance(value, str) else list(value) if isinstance(value, tuple | set | frozenset) else value


def expecting(what: str) -> WrapValidator:
    """Words the refusal for a union, where Pydantic would speak of its first branch alone."""

    def validate(value: object, handler: Callable[[object], object]) -> object:
        try:
            return handler(value)
        except ValidationError:
            raise Refusal(None, f"should be {what}, but is {brief(value)}") from None

    return WrapValidator(validate)


Int64 = Annotated[int, Field(ge=-(2**63), lt=2**63)]
TokenId = Annotated[int, Field(ge=0)]
TokenIds = Annotated[list[int], Field(fail_fast=True)]  # admission knows their range
TextOrIds = Annotated[str | TokenIds, expecting("text or a list of token ids")]
Phrase = Annotated[str, Field(min_length=1, max_length=1024)]
Listed = BeforeValidator(_as_list)


class Checked(BaseModel):
    """Fields that are never coerced. A wrong one raises a `Refusal` that names it."""

    model_config = ConfigDict(strict=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    def __init__(self, /, **fields: Any) -> None:
        try:
            super().__init__(**fields)
        except ValidationError as error:
            raise _refusal_for(error) from None


C = TypeVar("C", bound=Checked)


def given_fields(model: Checked) -> dict[str, Any]:
    """Without those that were left to their defaults."""
    given = model.model_fields_set
    return {name: value for name, value in vars(model).items() if name in given}


def with_fields(model: C, /, **changes: Any) -> C:
    """A copy. The changes are checked as any field is."""
    return model.model_copy(update=given_fields(type(model)(**changes))) if changes else model


def _refusal_for(error: ValidationError) -> Refusal:
    fault = error.errors(include_url=False)[0]
    field = str(fault["loc"][0])[:80] if fault["loc"] else None
    if fault["type"] == "extra_forbidden":
        return Refusal(field, "is not a known field")
    if fault["type"] == "missing":
        return Refusal(field, "is required")
    if isinstance(inner := fault.get("ctx", {}).get("error"), Refusal):
        return Refusal(field, str(inner))
    return Refusal(field, f"{fault['msg'].removeprefix('Input ')}, but is {brief(fault['input'])}")


@dataclass(kw_only=True)
class StructuredOutputsParams:
    """One constraint, and options for JSON. A dict with the same keys does as well."""

    json: Any = None  # a schema, its text, or a Pydantic model
    json_object: bool | None = None
    regex: str | None = None
    choice: list[str] | None = None
    grammar: str | None = None
    structural_tag: Any = None
    disable_any_whitespace: bool | None = None
    whitespace_pattern: str | None = None
    disable_additional_properties: bool | None = None


@dataclass(frozen=True)
class LoRARequest:
    """A PEFT adapter in a folder or on the hub. As in vLLM it has a number, but its content is what identifies it."""

    lora_name: str
    lora_int_id: int
    lora_path: str | PathLike[str]


class SamplingParams(Checked):
    """Where a default is None, the model's generation config decides; `docs/api.md` describes each field."""

    n: Annotated[int, Field(ge=1, le=128)] = 1
    max_tokens: Annotated[int, Field(ge=0, lt=2**63)] | None = None
    min_tokens: Annotated[int, Field(ge=0, lt=2**63)] = 0
    temperature: Annotated[float, Field(ge=0)] | None = None
    top_p: Annotated[float, Field(gt=0, le=1)] | None = None
    top_k: Annotated[int, Field(ge=-1)] | None = None
    min_p: Annotated[float, Field(ge=0, le=1)] | None = None
    presence_penalty: Annotated[float, Field(ge=-2, le=2)] = 0.0
    frequency_penalty: Annotated[float, Field(ge=-2, le=2)] = 0.0
    repetition_penalty: Annotated[float, Field(gt=0)] | None = None
    seed: Int64 | None = None
    stop: Annotated[list[Phrase], Field(max_length=32), Listed] | None = None
    stop_token_ids: Annotated[list[TokenId], Field(max_length=1024), Listed] | None = None
    include_stop_str_in_output: bool = False
    ignore_eos: bool = False
    skip_special_tokens: bool = True
    spaces_between_special_tokens: bool = True
    logit_bias: dict[Annotated[int, Field(strict=False)], float] | None = None
    allowed_token_ids: Annotated[TokenIds, Listed] | None = None
    bad_words: Annotated[list[Phrase], Field(max_length=1024), Listed] | None = None
    logprobs: Annotated[int, Field(ge=-1)] | None = None
    prompt_logprobs: Annotated[int, Field(ge=-1)] | None = None
    structured_outputs: SkipValidation[StructuredOutputsParams | dict[str, Any] | None] = None  # admission reads it
    on_length: Literal["close", "error"] | None = None
    thinking_token_budget: Annotated[int, Field(ge=0)] | None = None

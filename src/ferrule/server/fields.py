"""The types of the fields and parts that several routes' bodies share."""

from __future__ import annotations

from typing import Annotated, Any

from pydantic import Field, SkipValidation

from ferrule.admission.chat import Message
from ferrule.admission.constraint_fields import ConstraintFields
from ferrule.admission.request_input import Options
from ferrule.core.errors import Refusal, brief
from ferrule.core.params import SamplingParams, TokenIds, expecting
from ferrule.core.prompt_batch import is_batch
from ferrule.server.body import Flat

MAX_BATCH = 1024
_ID_CHARACTERS = 128

AllParams = Annotated[SamplingParams, Flat(without=["structured_outputs"])]  # that one is among the constraints
AllOptions = Annotated[Options, Flat()]
Constraints = Annotated[ConstraintFields, Flat(without=["text_format"])]

Messages = SkipValidation[list[Message]]  # admission checks them, and says which one is wrong
Prompts = Annotated[
    str | TokenIds | Annotated[list[str | TokenIds], Field(fail_fast=True)],
    expecting("text or a list of token ids, or a list of either"),
]


def checked_id(param: str, value: object) -> str:
    if not isinstance(value, str) or not 0 < len(value) <= _ID_CHARACTERS:
        raise Refusal(param, f"should be text of 1 to {_ID_CHARACTERS} characters, but is {brief(value)}")
    return value


def each_prompt(param: str, prompts: Any) -> list[Any]:
    """The prompts of a batch, or a single prompt as a list of one."""
    if not is_batch(prompts):
        return [prompts]
    if len(prompts) > MAX_BATCH:
        raise Refusal(param, f"holds {len(prompts)} prompts; the limit is {MAX_BATCH}")
    return list(prompts)

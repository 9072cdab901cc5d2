"""A request as a door hands it over: in one vocabulary, and typed. Admission's rules have yet to run."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Annotated, Literal

from numpy.typing import ArrayLike
from pydantic import BeforeValidator, Field, SkipValidation

from ferrule.admission.chat import Message
from ferrule.admission.constraint_fields import ConstraintFields, holds_constraint
from ferrule.admission.media.items import Window
from ferrule.admission.tools import Tool, ToolChoice
from ferrule.core.params import Checked, Int64, Listed, LoRARequest, SamplingParams, TextOrIds, TokenIds
from ferrule.core.request import Adapter
from ferrule.model.template import ChatOptions

_Key = Annotated[str, Field(max_length=128)]
_Bias = Annotated[float, Field(ge=-100, le=100)]


class Options(ChatOptions):
    """What a request may say beside its prompt and its `SamplingParams`."""

    echo: bool = False
    best_of: Annotated[int, Field(ge=1, lt=2**63)] = 1
    stop_regex: Annotated[list[Annotated[str, Field(min_length=1, max_length=256)]], Field(max_length=32), Listed] = (
        Field(default=[])
    )
    logprob_token_ids: Annotated[TokenIds, Field(max_length=1024)] = Field(default=[])
    first_scored_position: Annotated[int, Field(ge=0)] = 0
    data_parallel_rank: int | None = None
    add_special_tokens: bool | None = None
    truncate_prompt_tokens: Annotated[int, Field(ge=-1)] | None = None
    truncation_side: Literal["left", "right"] = "left"
    tools: SkipValidation[Sequence[Tool] | None] = None  # `read_toolbox` checks both
    tool_choice: SkipValidation[ToolChoice | None] = None
    parallel_tool_calls: bool = True
    verbosity: Literal["low", "medium", "high"] = "medium"
    quote_from: Literal["all", "last"] = "all"  # of the user's messages
    locale: Annotated[str, Field(max_length=32)] | None = None  # for `x-parse`
    null_bias: Annotated[dict[_Key, _Bias], Field(max_length=1024)] = Field(default={})
    return_token_probs: bool = False
    lora_path: Annotated[str | None, BeforeValidator(lambda name: name or None)] = None
    decoder_prompt: TextOrIds | None = None
    priority: Int64 = 0
    cache_salt: Annotated[str, Field(min_length=1, max_length=128)] | None = None


class PoolingOptions(Checked):
    dimensions: Annotated[int, Field(ge=1, lt=2**31)] | None = None
    use_activation: bool | None = None
    prompt_name: Annotated[str, Field(max_length=128)] | None = None


@dataclass(frozen=True, kw_only=True)
class RequestInput:
    """Has `messages`, `embeddings`, or else a `prompt` of text or ids."""

    id: str | None = None  # of one prompt in a batch, which can then be aborted alone
    owner: str = ""  # stands for the caller's API key, and is filled in by the job
    prompt: str | Sequence[int] = ()
    messages: Sequence[Message] | None = None
    earlier_tokens: Sequence[int] = ()  # of past turns, which go before the prompt
    needs_thought: bool = False  # whether the caller has insisted on a model that reasons
    drops_old_turns: bool = False  # of a chat that does not fit, which is otherwise refused
    is_rendered_chat: bool = False  # whether the prompt's ids are a chat, after which a thought may come
    embeddings: ArrayLike | None = None  # or the base64 of a saved tensor
    media: Mapping[str, object] | None = None  # by modality, as in vLLM's multi_modal_data
    media_ids: Mapping[str, object] | None = None  # and its multi_modal_uuids
    # Nothing changes these four, so all inputs share their defaults.
    params: SamplingParams = field(default_factory=cache(SamplingParams))
    options: Options = field(default_factory=cache(Options))
    constraints: ConstraintFields = field(default_factory=cache(ConstraintFields))
    pooling: PoolingOptions = field(default_factory=cache(PoolingOptions))
    unsupported: Mapping[str, object] = field(default_factory=dict)  # refused, unless they ask for nothing
    lora_request: Adapter | LoRARequest | None = None  # only the Python API can make an adapter load
    task: str = "generate"  # or one of `Pooling`'s; "pool" is the model's own
    cuts_any_embedding: bool = False  # to its `dimensions`, also if the model was not trained for that
    pair: str | None = None  # the second text, for a cross-encoder
    token_type: int = 0  # of all its tokens, for an encoder that is told the kind of its task so
    quotable: str | None = None  # the user's own text, within a prompt that a door has written
    continuation: Sequence[int] = ()  # tokens that follow the prompt, of which the last is scored
    language: str | None = None  # of a recording
    speech_context: str = ""  # what was said before it
    window: Window | None = None  # admission cuts a recording into these
    spelling: Mapping[str, str] = field(default_factory=dict)  # the caller's name for a field, where it differs
    reads_only_tokens: bool = False  # the door decodes the answer itself
    lowers_max_tokens: bool = False  # to the room that the prompt leaves; more than that is otherwise refused
    penalty_window: int | None = None  # the last tokens that penalties look at; None is all
    model_defaults: bool = True  # whether the generation config fills in what is left out
    may_only_score: bool = False  # whether `max_tokens` can be 0 without `echo`

    @property
    def adapter(self) -> Adapter | LoRARequest | str | None:
        return self.lora_request or self.options.lora_path

    @property
    def is_constrained(self) -> bool:
        may_call = bool(self.options.tools) and self.options.tool_choice != "none"
        return may_call or holds_constraint(self.constraints)

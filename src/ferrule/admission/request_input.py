"""A request as a door hands it over: renamed to one vocabulary, and not yet checked."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

from pydantic import Field

from ferrule.admission.media.items import Window
from ferrule.admission.unsupported import UNSUPPORTED
from ferrule.core.errors import Refusal
from ferrule.core.params import Int64, Listed, SamplingParams
from ferrule.core.types import Json
from ferrule.model.template import ChatOptions


class Options(ChatOptions):
    """What a request may say beside its prompt and its `SamplingParams`."""

    echo: bool = False
    best_of: Annotated[int, Field(ge=1, lt=2**63)] = 1
    stop_regex: Annotated[list[Annotated[str, Field(min_length=1, max_length=256)]], Field(max_length=32), Listed] = (
        Field([])
    )
    logprob_token_ids: Annotated[list[int], Field(max_length=1024)] = Field([])
    first_scored_position: Annotated[int, Field(ge=0)] = 0
    data_parallel_rank: int | None = None
    add_special_tokens: bool | None = None
    truncate_prompt_tokens: Annotated[int, Field(ge=-1)] | None = None
    truncation_side: Literal["left", "right"] = "left"
    tools: Any = None
    tool_choice: Any = None
    parallel_tool_calls: bool = True
    lora_path: Any = None
    decoder_prompt: Any = None
    priority: Int64 = 0
    cache_salt: Annotated[str, Field(min_length=1, max_length=128)] | None = None


FIELDS = frozenset({*SamplingParams.model_fields, *Options.model_fields, *UNSUPPORTED}) - {"structured_outputs"}


@dataclass(frozen=True, kw_only=True)
class RequestInput:
    """Has `messages`, `embeddings`, or else a `prompt` of text or ids."""

    id: str | None = None  # of one prompt in a batch, which can then be aborted alone
    prompt: object = None
    messages: object = None
    embeddings: object = None
    media: object = None  # vLLM's multi_modal_data
    media_ids: object = None  # and its multi_modal_uuids
    task: object = "generate"  # or one of `Pooling`'s; "pool" is the model's own
    pair: str | None = None  # the second text, for a cross-encoder
    quotable: str | None = None  # the user's own text, within a prompt that a door has written
    continuation: tuple[str, bool] | None = None  # text to score after the prompt, and whether the answer ends there
    language: str | None = None  # of a recording
    speech_context: str = ""  # what was said before it
    window: Window | None = None  # admission cuts a recording into these
    fields: Json = field(default_factory=dict)  # among FIELDS
    constraints: Json = field(default_factory=dict)  # by the field that each came in
    spelling: Mapping[str, str] = field(default_factory=dict)  # the caller's name for a field, where it differs
    on_length: str | None = None  # the route's own default
    model_defaults: bool = True  # whether the generation config fills in what is left out
    may_only_score: bool = False  # whether `max_tokens` can be 0 without `echo`

    @property
    def choices(self) -> int:
        count = self.fields.get("n")
        return count if isinstance(count, int) and 1 <= count <= 128 else 1

    @property
    def looks_constrained(self) -> bool:
        """As far as can be told before admission."""
        may_call = self.fields.get("tools") and self.fields.get("tool_choice") != "none"
        return bool(may_call) or any(value not in ("", {"type": "text"}) for value in self.constraints.values())

    @contextmanager
    def in_callers_words(self) -> Iterator[None]:
        try:
            yield
        except Refusal as refusal:
            if refusal.param is None or refusal.param not in self.spelling:
                raise
            raise type(refusal)(self.spelling[refusal.param], refusal.reason) from None

    def checked(self) -> tuple[SamplingParams, Options]:
        sampling = {name: value for name, value in self.fields.items() if name in SamplingParams.model_fields}
        rest = {name: value for name, value in self.fields.items() if name in Options.model_fields}
        return SamplingParams(**sampling), Options(**rest)

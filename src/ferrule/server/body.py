"""Typed request bodies. A route reads its body through one, and /openapi.json describes the same one."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cache
from typing import Any, ClassVar, NamedTuple, Self
from urllib.parse import quote

from pydantic import InstanceOf
from pydantic.json_schema import SkipJsonSchema

from ferrule.core.errors import Refusal, brief, in_callers_words
from ferrule.core.params import Checked
from ferrule.core.types import Json

# Other spellings of a field. The first that is given wins.
SPELLINGS = {
    "max_tokens": ("max_completion_tokens", "max_tokens", "max_new_tokens"),
    "min_tokens": ("min_tokens", "min_new_tokens"),
    "seed": ("seed", "sampling_seed"),
    "include_stop_str_in_output": ("include_stop_str_in_output", "no_stop_trim"),
    "thinking_token_budget": ("thinking_token_budget", "max_thinking_tokens"),
    "data_parallel_rank": ("data_parallel_rank", "routed_dp_rank"),
    "use_activation": ("use_activation", "normalize", "activation", "softmax"),
    "cache_salt": ("cache_salt", "extra_key"),
}


class Sent:
    """What a caller sent, taken field by field so that what is left over is known. A null counts as absent."""

    def __init__(self, content: Json, faults: list[Refusal] | None = None) -> None:
        self.given = without_nulls(content)
        self.nulls = content.keys() - self.given.keys()
        self.rest = dict(self.given)
        self.spelling: dict[str, str] = {}  # the caller's name for each field that was taken
        self.faults = [] if faults is None else faults

    def take(self, names: Iterable[str]) -> Json:
        """Those that were given, under any spelling."""
        taken: Json = {}
        for name in names:
            for spelled in SPELLINGS.get(name, (name,)):
                if spelled in self.rest:
                    self.spelling.setdefault(name, spelled)
                    taken.setdefault(name, self.rest.pop(spelled))
        return taken

    def leave(self, *names: str) -> None:
        """Counts these among the ignored after all."""
        self.rest |= {name: self.given[name] for name in names if name in self.given}

    def refuse_rest(self, param: str) -> None:
        if self.rest:
            raise Refusal(param, f"has the unknown key {brief(next(iter(self.rest)))}")

    def raise_fault(self) -> None:
        if self.faults:
            raise self.faults[0]

    def ignored_header(self) -> dict[str, str]:
        names = ", ".join(quote(name[:64]) for name in list(self.rest)[:32])
        return {"x-ferrule-ignored-fields": names[:2048]} if self.rest else {}


def without_nulls(content: Json) -> Json:
    return {name: value for name, value in content.items() if value is not None}


@dataclass(frozen=True)
class Flat:
    """Marks a part of a body, such as `SamplingParams`, whose fields are sent beside the body's own."""

    only: Collection[str] | None = None
    without: Collection[str] = ()


class Part(NamedTuple):
    model: type[Checked]
    names: list[str]


class Layout(NamedTuple):
    plain: list[str]
    nested: dict[str, type[Body]]
    flat: dict[str, Part]


class Body(Checked):
    """A field of the body itself hides a part's field of the same name."""

    media_type: ClassVar[str] = "application/json"
    may_be_empty: ClassVar[bool] = False
    per_prompt: ClassVar[Collection[str]] = ()  # in a batch, each is one value for all or a list with one for each

    sent: SkipJsonSchema[InstanceOf[Sent]]

    @classmethod
    def read(cls, sent: Sent) -> Self:
        """A fault in a flat part is kept in `sent`, so that the refused request can be logged with its prompt."""
        layout = layout_of(cls)
        fields: dict[str, Any] = {name: sent.rest.pop(name) for name in layout.plain if name in sent.rest}
        for name, nested in layout.nested.items():
            content = sent.rest.pop(name, {})
            if not isinstance(content, dict):
                raise Refusal(name, f"should be an object, but is {brief(content)}")
            with in_callers_words({each: f"{name}.{each}" for each in layout_of(nested).plain}):
                fields[name] = nested.read(Sent(content, sent.faults))
        for name, part in layout.flat.items():
            try:
                with in_callers_words(sent.spelling):
                    fields[name] = part.model(**sent.take(part.names))
            except Refusal as refusal:
                sent.faults.append(refusal)
                fields[name] = part.model()
        return cls(sent=sent, **fields)


@cache
def layout_of(body: type[Body]) -> Layout:
    layout = Layout([], {}, {})
    for name, field in body.model_fields.items():
        kind: Any = field.annotation
        if flat := next((mark for mark in field.metadata if isinstance(mark, Flat)), None):
            hidden = {*flat.without, *body.model_fields}
            layout.flat[name] = Part(kind, [each for each in flat.only or kind.model_fields if each not in hidden])
        elif isinstance(kind, type) and issubclass(kind, Body):
            layout.nested[name] = kind
        elif name != "sent":
            layout.plain.append(name)
    return layout

"""Takes a body apart by field, so that what is left over is known."""

from __future__ import annotations

from collections.abc import Iterable
from urllib.parse import quote

from ferrule.admission.constraint_fields import CONSTRAINT_FIELDS
from ferrule.admission.request_input import FIELDS
from ferrule.core.errors import Refusal, brief
from ferrule.core.types import Json

# Other spellings of a field. The first that is given wins.
_SPELLINGS = {
    "max_tokens": ("max_completion_tokens", "max_tokens", "max_new_tokens"),
    "min_tokens": ("min_tokens", "min_new_tokens"),
    "seed": ("seed", "sampling_seed"),
    "include_stop_str_in_output": ("include_stop_str_in_output", "no_stop_trim"),
    "thinking_token_budget": ("thinking_token_budget", "max_thinking_tokens"),
    "data_parallel_rank": ("data_parallel_rank", "routed_dp_rank"),
    "use_activation": ("use_activation", "normalize", "activation", "softmax"),
    "cache_salt": ("cache_salt", "extra_key"),
}


class Body:
    """A null counts as absent."""

    def __init__(self, content: Json) -> None:
        self.rest = {name: value for name, value in content.items() if value is not None}
        self.nulls = content.keys() - self.rest.keys()
        self.spelling: dict[str, str] = {}

    def take(self, *names: str) -> object:
        given = [name for name in names if name in self.rest]
        values = [self.rest.pop(name) for name in given]
        return values[0] if values else None

    def take_flag(self, name: str, default: bool = False) -> bool:
        value = self.take(name)
        if not isinstance(value, bool | None):
            raise Refusal(name, f"should be true or false, but is {brief(value)}")
        return default if value is None else value

    def take_fields(self, names: Iterable[str] = FIELDS) -> Json:
        """The fields that admission knows, under its names for them."""
        fields = {}
        for name in sorted(names):
            if given := [each for each in _SPELLINGS.get(name, (name,)) if each in self.rest]:
                self.spelling[name] = given[0]
                fields[name] = self.take(*given)
        return fields

    def take_constraints(self) -> Json:
        return {name: self.rest.pop(name) for name in CONSTRAINT_FIELDS if name in self.rest}

    def ignored_header(self) -> dict[str, str]:
        names = ", ".join(quote(name[:64]) for name in list(self.rest)[:32])
        return {"x-ferrule-ignored-fields": names[:2048]} if self.rest else {}

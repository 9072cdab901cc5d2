"""What a request for extraction may hold."""

from __future__ import annotations

import warnings
from typing import Annotated, Literal

from pydantic import Field

from ferrule.core.errors import Refusal
from ferrule.core.params import Checked, Listed, SamplingParams
from ferrule.core.settings import DEFAULT_SCHEMA_VIEW
from ferrule.core.types import Json
from ferrule.server.body import Flat
from ferrule.server.dialects.openai.dialect import OpenAIBody
from ferrule.server.fields import MAX_BATCH
from ferrule.server.tunable_exchange import TunableBody

MAX_EXAMPLES = 2000
MAX_FILES = 32
MAX_CHARACTERS = 1_000_000  # of the texts together, and of the examples' texts together
LONGEST_TEXT = 100_000
TEXT_TOO_LONG = f"it has more than {LONGEST_TEXT} characters; `ferrule extract` reads longer texts"

with warnings.catch_warnings(action="ignore"):  # that `schema` hides a deprecated method of Pydantic's

    class TaskFields(Checked):
        schema: Json | None = None  # type: ignore[assignment]
        # Never a file's name, as they may be in Python.
        examples: Annotated[list[Json], Field(max_length=MAX_EXAMPLES, fail_fast=True)] = Field(default=[])
        locale: Annotated[str, Field(max_length=32)] | None = None


class ExtractBody(OpenAIBody, TunableBody, TaskFields):
    texts: Annotated[list[str], Field(min_length=1, max_length=MAX_BATCH, fail_fast=True), Listed] = Field(default=[])
    instructions: Annotated[str, Field(max_length=LONGEST_TEXT)] | None = None
    show_schema: Literal["fields", "json", "none"] = DEFAULT_SCHEMA_VIEW
    thinking: bool | None = None
    params: Annotated[SamplingParams, Flat(only=["max_tokens"])]

    def check_sizes(self) -> None:
        if (size := sum(map(len, self.texts))) > MAX_CHARACTERS:
            raise Refusal("texts", f"hold {size} characters; the limit is {MAX_CHARACTERS}, so send fewer at a time")
        check_example_sizes(self.examples)

    def check_fits(self, tuned_schema: Json) -> None:
        changes = {
            "schema": self.schema not in (None, tuned_schema),
            "examples": self.examples,
            "instructions": self.instructions,
            "show_schema": self.show_schema != DEFAULT_SCHEMA_VIEW,
            "thinking": self.thinking,
            "lora_path": self.options.lora_path,
        }
        if name := next((name for name, is_changed in changes.items() if is_changed), None):
            raise Refusal(name, "cannot change a tuned model; leave it out, or name the base model")


def check_example_sizes(examples: list[Json]) -> None:
    lengths = [len(text) if isinstance(text := example.get("text"), str) else 0 for example in examples]
    if max(lengths, default=0) > LONGEST_TEXT or sum(lengths) > MAX_CHARACTERS:
        limits = f"{LONGEST_TEXT} characters in a text, and {MAX_CHARACTERS} in all"
        raise Refusal("examples", f"are over the limits of {limits}; `ferrule tune` takes more")

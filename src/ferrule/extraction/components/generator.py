"""Has the language model write the fields."""

from __future__ import annotations

import asyncio
import json
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Literal

from pydantic import Field

from ferrule.admission.chat import Message
from ferrule.core.errors import FerruleError
from ferrule.core.types import Json
from ferrule.extraction.certainty import certainty_of
from ferrule.extraction.components.component import Component, Context, Prediction
from ferrule.extraction.components.example_choice import ExampleChooser, Turn
from ferrule.extraction.components.long_texts import read_parts
from ferrule.extraction.components.merging import merge
from ferrule.extraction.components.placement import placed
from ferrule.extraction.components.repeats import without_repeats
from ferrule.extraction.components.splitting import is_about_length
from ferrule.extraction.examples import Example
from ferrule.extraction.models.backend import Question
from ferrule.extraction.schema import Schema
from ferrule.extraction.task import Task

SOURCE = "generator"
_ON_OPTIONAL_QUOTES = (
    " Copy each value from the text in full, and put it in the one field that fits it best."
    " Most fields are not mentioned in the text: leave those empty, and do not guess."
)
_NULL_BIAS, _MOST_BIASED = 2.0, 1024


class Generator(Component):
    """`fields` is empty for a schema that is no plain record, whose answer it writes whole."""

    kind: Literal["generator"] = "generator"
    system: str
    turns: tuple[Turn, ...] = ()  # the examples, of which some are shown before each text
    room: int = 0  # for those, in characters
    may_think: bool = True
    null_bias: dict[str, float] = Field(default={})  # by key
    is_sparse: bool = False  # the model leaves out the fields that are empty
    has_unique_quotes: bool = False  # in each list, so that a small model cannot go round in circles
    drops_repeats: bool = False  # of one quote in several fields
    placed_fields: tuple[str, ...] = ()  # the encoder sorts the quotes among these

    @cached_property
    def chooser(self) -> ExampleChooser:
        return ExampleChooser(self.turns, self.room)

    def messages(self, text: str) -> list[Message]:
        messages: list[Message] = [{"role": "system", "content": self.system}]
        for turn in self.chooser.choose(text) if self.chooser else ():
            messages += [{"role": "user", "content": turn.text}, {"role": "assistant", "content": turn.answer}]
        return [*messages, {"role": "user", "content": text}]

    def question(self, text: str, schema: Schema, wants_probs: bool = False) -> Question:
        return Question(
            messages=self.messages(text),
            schema=schema.asked(self.fields, self.is_sparse, self.has_unique_quotes),
            null_bias=self.null_bias,
            may_think=self.may_think,
            wants_probs=wants_probs or self.drops_repeats,
        )

    async def predict(self, text: str, context: Context) -> Prediction:
        """Only the backend knows what fits, so it is offered the whole text first."""
        asked, write = (
            context.schema.asked(self.fields, self.is_sparse, self.has_unique_quotes),
            partial(self._write, context),
        )
        try:
            return await write(text, asked)
        except FerruleError as error:
            if not is_about_length(error):
                raise
        parts = await read_parts(text, asked, context.backend.context_length, write)
        return await asyncio.to_thread(merge, text, parts, asked)

    async def _write(self, context: Context, text: str, asked: Json) -> Prediction:
        schema = context.schema
        reply = await context.backend.answer(replace(self.question(text, schema, context.wants_probs), schema=asked))
        data = json.loads(reply.text)
        certainty = certainty_of(reply.text, reply.token_probs) if reply.token_probs else None
        if self.placed_fields and certainty:
            data, certainty = await placed(self.placed_fields, data, certainty, text, context)
        if self.fields and self.drops_repeats and certainty:
            data, certainty = without_repeats(data, certainty, text, schema)
        if self.fields and self.is_sparse:
            data = schema.whole(data, self.fields)
        return Prediction(data=data, sources=dict.fromkeys(self.fields, SOURCE), certainty=certainty, reply=reply)


def plain_generator(task: Task) -> Generator:
    """For a model that has been taught elsewhere, or a server that follows none of Ferrule's options."""
    return Generator(fields=tuple(task.record.fields), system=task.system)


def untaught_generator(task: Task, names: Collection[str], may_place: bool) -> Generator:
    schema = task.record

    def are_most(count: int) -> bool:
        return count > max(2, len(schema.fields) / 2)

    optional_quotes = [name for name in names if schema.fields[name].holds_quotes and schema.fields[name].empty]
    free = [name for name in schema.plain_optional_quotes() if name in names]
    # The model then offers all that it finds, and the encoder leaves out what fits no field.
    placed_fields = free if may_place and are_most(len(free)) else []
    biased = [key for key in schema.keys_without_pattern() if key not in placed_fields]
    return Generator(
        fields=tuple(names),
        system=task.system_with(_ON_OPTIONAL_QUOTES if are_most(len(optional_quotes)) else "", names),
        null_bias=dict.fromkeys(biased[:_MOST_BIASED], _NULL_BIAS),
        has_unique_quotes=True,
        drops_repeats=True,
        placed_fields=tuple(placed_fields),
    )


def taught_generator(task: Task, names: Collection[str], examples: Sequence[Example], context_length: int) -> Generator:
    """Its examples take under half of the context, since a token has two characters or more."""
    turns = (turn_of(example, task.record, names) for example in examples if len(example.text) <= context_length // 2)
    return Generator(
        fields=tuple(names),
        system=task.system_with("", names),
        turns=tuple(turns),
        room=context_length,
        is_sparse=True,
        has_unique_quotes=have_unique_quotes(task.record, examples),
    )


def turn_of(example: Example, schema: Schema, names: Collection[str]) -> Turn:
    answer = schema.sparse(example.written(schema), names)
    members = answer.items() if schema.fields and isinstance(answer, dict) else ()
    traits = (f"{name}={value}" if schema.fields[name].labels else name for name, value in members)
    return Turn(example.text, json.dumps(answer, ensure_ascii=False), tuple(traits))


def have_unique_quotes(schema: Schema, examples: Sequence[Example]) -> bool:
    records = [example.data for example in examples if isinstance(example.data, dict)]
    lists = (data.get(name) for data in records for name, field in schema.fields.items() if field.lists_quotes)
    return all(len(set(map(json.dumps, each))) == len(each) for each in lists if isinstance(each, list))

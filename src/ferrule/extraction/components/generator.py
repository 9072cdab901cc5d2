"""Has the language model write the fields."""

from __future__ import annotations

import asyncio
import json
from dataclasses import replace
from functools import cached_property, partial
from typing import Literal

from ferrule.admission.chat import Message
from ferrule.core.errors import TooLong
from ferrule.core.types import Json
from ferrule.extraction.certainty import scores_of
from ferrule.extraction.components.component import Component, Context
from ferrule.extraction.components.example_choice import ExampleChooser, Turn
from ferrule.extraction.components.guesses import without_rambling, without_repeats
from ferrule.extraction.components.in_parts import read_in_parts
from ferrule.extraction.components.placement import placed
from ferrule.extraction.document import Document
from ferrule.extraction.models.backend import Question
from ferrule.extraction.record import Record
from ferrule.extraction.schema import Schema

SOURCE = "generator"


class Generator(Component):
    """`fields` is empty for a schema that is no plain record, whose answer it writes whole."""

    kind: Literal["generator"] = "generator"
    system: str
    turns: tuple[Turn, ...] = ()  # the examples, of which some are shown before each text
    room: int = 0  # for those, in characters
    may_think: bool = True
    wants_probs: bool = False
    is_sparse: bool = False  # the model leaves out the fields that are empty
    has_unique_quotes: bool = False  # in each list, so that a small model cannot go round in circles
    drops_guesses: bool = False
    placed_fields: tuple[str, ...] = ()  # the encoder sorts the quotes among these

    @cached_property
    def _chooser(self) -> ExampleChooser:
        return ExampleChooser(self.turns, self.room)

    def messages(self, text: str) -> list[Message]:
        messages: list[Message] = [{"role": "system", "content": self.system}]
        for turn in self._chooser.choose(text):
            messages += [{"role": "user", "content": turn.text}, {"role": "assistant", "content": turn.answer}]
        return [*messages, {"role": "user", "content": text}]

    def question(self, text: str, schema: Schema) -> Question:
        asked = schema.asked(self.fields, self.is_sparse, self.has_unique_quotes)
        return Question(messages=self.messages(text), schema=asked, may_think=self.may_think)

    async def predict(self, document: Document, context: Context) -> Record:
        """Only the backend knows what fits, so it is offered the whole text first."""
        asked = context.schema.asked(self.fields, self.is_sparse, self.has_unique_quotes)
        try:
            return await self._write(context, document, asked)
        except TooLong:
            return await read_in_parts(document, asked, context.backend.context_length, partial(self._write, context))

    async def _write(self, context: Context, document: Document, asked: Json) -> Record:
        schema, text = context.schema, document.text
        messages = await asyncio.to_thread(self.messages, text) if self.turns else self.messages(text)
        wants_probs = self.wants_probs or context.wants_probs
        question = Question(
            messages=messages,
            schema=asked,
            may_think=self.may_think,
            wants_probs=wants_probs,
            pictures=document.pictures,
        )
        context.replies.append(reply := await context.backend.answer(question))
        scores, left_out = scores_of(reply.text, reply.token_probs)
        record = Record.of(json.loads(reply.text), scores[()], SOURCE, scores)
        if not self.fields:
            return record
        empties = schema.whole({}, self.fields) if self.is_sparse else {}
        unwritten = {
            name: replace(Record.of(empties.get(name), left_out, SOURCE), is_left_out=name not in empties)
            for name in self.fields
        }
        record = Record.of_fields({**unwritten, **record.members}, record.score)
        if self.drops_guesses and reply.token_probs:
            record = await placed(without_rambling(record, schema), self.placed_fields, text, context)
            record = without_repeats(record, text, schema)
        return record

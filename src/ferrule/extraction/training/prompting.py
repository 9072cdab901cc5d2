"""Sets up the generator for a task, with examples or without."""

from __future__ import annotations

import json
from collections.abc import Collection, Sequence

from ferrule.extraction.components.example_choice import Turn
from ferrule.extraction.components.generator import Generator
from ferrule.extraction.components.labels import LabelNames
from ferrule.extraction.components.passages import Passages
from ferrule.extraction.examples import Example, have_unique_quotes
from ferrule.extraction.models.encoders import Encoders
from ferrule.extraction.pipeline import AnyComponent
from ferrule.extraction.schema import Schema
from ferrule.extraction.task import Task

_ON_OPTIONAL_QUOTES = (
    " Copy each value from the text in full, and put it in the one field that fits it best."
    " Most fields are not mentioned in the text: leave those empty, and do not guess."
)
# A model that is about to write a bare number, and may not, writes null instead.
_ON_SHORT_QUOTES = '\nA quote is a string of the fewest words that give the value, even a number: "12", not 12.'


def plain_generator(task: Task) -> Generator:
    """For a model that has been taught elsewhere, or a server that follows none of Ferrule's options."""
    return Generator(fields=tuple(task.record.fields), system=task.system)


def untaught(task: Task, names: Collection[str], encoders: Encoders) -> list[AnyComponent]:
    fields = {name: task.record.fields[name] for name in names}
    uses_encoder = bool(encoders) and not task.instructions  # which it cannot follow
    components: list[AnyComponent] = [
        LabelNames(fields=(name,)) for name, field in fields.items() if uses_encoder and field.has_topics
    ]
    components += [
        Passages(fields=(name,), system=task.system_with("", [name]) + _ON_SHORT_QUOTES)
        for name, field in fields.items()
        if uses_encoder and field.holds_quotes and not field.is_list
    ]
    # Among many such fields the model offers all that it finds, and the encoder leaves out what fits none.
    free = [name for name, field in fields.items() if field.takes_any_words and field.empty]
    are_most = len(free) > max(2, len(task.record.fields) / 2)
    has_items = not task.instructions and any(field.quotes_in_items for field in fields.values())
    generator = Generator(
        fields=tuple(names),
        system=task.system_with(_ON_OPTIONAL_QUOTES if are_most else "", names)
        + (_ON_SHORT_QUOTES if has_items else ""),
        wants_probs=True,
        has_unique_quotes=True,
        drops_guesses=True,
        placed_fields=tuple(free if uses_encoder and are_most else ()),
    )
    return [*components, generator]


def taught(
    task: Task, names: Collection[str], examples: Sequence[Example], context_length: int, encoders: Encoders
) -> list[AnyComponent]:
    """The examples take under half of the context, since a token has two characters or more."""
    turns = dict.fromkeys(turn_of(example, task.record, names) for example in examples if not example.document.is_long)
    shown = tuple(turn for turn in turns if turn.length <= context_length // 2)
    if not shown or 2 * sum(example.document.is_long for example in examples) > len(examples):
        return untaught(task, names, encoders)
    generator = Generator(
        fields=tuple(names),
        system=task.system_with("", names),
        turns=shown,
        room=context_length,
        is_sparse=True,
        has_unique_quotes=have_unique_quotes(task.record, examples),
    )
    return [generator]


def turn_of(example: Example, schema: Schema, names: Collection[str]) -> Turn:
    answer = schema.sparse(example.written(schema), names)
    members = answer.items() if schema.fields and isinstance(answer, dict) else ()
    traits = (f"{name}={value}" if schema.fields[name].labels else name for name, value in members)
    return Turn(example.text, json.dumps(answer, ensure_ascii=False), tuple(traits))

"""The method for each way of teaching a model: the schema alone, examples in the prompt, or tuning."""

from __future__ import annotations

import json
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace

from ferrule.core.errors import Refusal, StartupError
from ferrule.tasks.backend import Backend
from ferrule.tasks.calibration import LEAST_EXAMPLES, Calibration
from ferrule.tasks.embedding_memo import EmbeddingMemo
from ferrule.tasks.encoder import Encoder
from ferrule.tasks.example_choice import ExampleChooser, Turn
from ferrule.tasks.examples import Example
from ferrule.tasks.extraction import Task
from ferrule.tasks.held_out import answer_until, calibrate, f1_of, split
from ferrule.tasks.label_fields import are_many_topics, heads_for, useful_heads
from ferrule.tasks.method import Method
from ferrule.tasks.pipeline import Pipeline
from ferrule.tasks.placement import placer_for
from ferrule.tasks.record_schema import RecordSchema
from ferrule.tasks.tagger import fit_tagger
from ferrule.tasks.tuned import Tuned

_ON_OPTIONAL_QUOTES = (
    " Copy each value from the text in full, and put it in the one field that fits it best."
    " Most fields are not mentioned in the text: leave those empty, and do not guess."
)
_NULL_BIAS, _MOST_BIASED = 2.0, 1024
LEAST_FOR_TAGGER, _MOST_TRIED = 20, 20
_LEAST_TAGGER, _GOOD_TAGGER = 0.3, 0.85
_MODEL_MARGIN = 0.1  # so few trials are noisy, and in doubt the tagger is many times as fast


@dataclass(frozen=True, kw_only=True)
class Teaching:
    """All that a user can give beside the task."""

    examples: Sequence[Example] = ()
    tuned: Tuned | None = None
    encoder: Encoder | None = None  # None leaves every field to the model
    may_tag: bool = False  # whether the encoder may find quotes in the model's place
    notify: Callable[[str], object] = lambda notice: None  # of a fault
    inform: Callable[[str], object] = lambda news: None

    async def pipeline(self, task: Task, backend: Backend, has_details: bool = False) -> Pipeline:
        """Raises what would be wrong for every text."""
        await backend.vet(task.schema)
        if not (backend.is_ferrule or self.examples or self.tuned):
            return Pipeline(task, backend, None, has_details)
        memo = self._new_memo()
        method = await self.method(task, backend.context_length, memo)
        if self.may_tag and memo and len(self.examples) >= LEAST_FOR_TAGGER:
            try:
                method = await self._with_tagger_if_better(method, task, backend, memo)
            except StartupError as error:
                self.notify(f"The model writes the quotes itself, which may be less often right: {error}")
        return Pipeline(task, backend, method, has_details)

    async def _with_tagger_if_better(self, method: Method, task: Task, backend: Backend, memo: EmbeddingMemo) -> Method:
        """Both are tried on examples that they have not seen, unless the tagger is plainly good enough."""
        held, rest = split(self.examples)
        if not (tagger := await fit_tagger(task.record, rest, memo)):
            return method
        shown = await _shown_examples(task, rest, memo, backend.context_length, lambda notice: None)
        tagged = await answer_until(None, Pipeline(task, backend, replace(shown, tagger=tagger), True), held)
        if (f1 := f1_of(tagger.fields, tagged)) < _LEAST_TAGGER:
            return method
        if f1 < _GOOD_TAGGER:
            written = await answer_until(None, Pipeline(task, backend, shown), held[:_MOST_TRIED])
            if f1_of(tagger.fields, written) >= f1_of(tagger.fields, tagged[:_MOST_TRIED]) + _MODEL_MARGIN:
                return method
        self.inform(f"Quotes are found by the encoder, with an F1 of {f1:.2f} on {len(held)} held-out examples.")
        return replace(method, tagger=await fit_tagger(task.record, self.examples, memo), calibration=calibrate(tagged))

    async def method(self, task: Task, context: int, memo: EmbeddingMemo | None = None) -> Method:
        if self.tuned and self.examples:
            raise Refusal("examples", "cannot be shown to a tuned model; tune it on them instead")
        if self.tuned:
            return tuned_method(self.tuned, self.encoder)
        if self.examples:
            memo = memo or self._new_memo()
            return await _shown_examples(task, self.examples, memo, context, self.notify)
        return await _untaught(task, self.encoder, self.notify)

    def _new_memo(self) -> EmbeddingMemo | None:
        return EmbeddingMemo(self.encoder) if self.encoder else None


def tuned_method(tuned: Tuned, encoder: Encoder | None) -> Method:
    if tuned.manifest.encoder and encoder is None:
        raise Refusal("encoder", f"is needed, since {tuned.folder} was tuned with one")
    return Method(
        system=tuned.manifest.prompt,
        may_think=False,
        is_sparse=True,
        has_unique_quotes=tuned.manifest.has_unique_quotes,
        heads=tuned.heads,
        tagger=tuned.tagger,
        encoder=encoder,
        calibration=tuned.manifest.calibration,
    )


def untaught_method(task: Task) -> Method:
    optional_quotes = sum(bool(field.holds and field.empty) for field in task.record.fields.values())
    return Method(
        system=task.system_with(_ON_OPTIONAL_QUOTES * _are_most(optional_quotes, task.record)),
        null_bias=dict.fromkeys(task.record.keys_without_pattern()[:_MOST_BIASED], _NULL_BIAS),
        has_unique_quotes=True,
        drops_repeats=True,
    )


def _are_most(count: int, schema: RecordSchema) -> bool:
    return count > max(2, len(schema.fields) / 2)


async def _untaught(task: Task, encoder: Encoder | None, notify: Callable[[str], object]) -> Method:
    method, schema = untaught_method(task), task.record
    if encoder is None or task.instructions:  # which the encoder cannot follow
        return method
    try:
        # The names of labels can choose only what the whole text is about.
        if len(schema.fields) == 1 and all(are_many_topics(field.labels) for field in schema.fields.values()):
            return replace(
                method, heads=await heads_for(schema.fields, schema, [], EmbeddingMemo(encoder)), encoder=encoder
            )
        if _are_most(len(quoted := schema.plain_optional_quotes()), schema):
            # The model then offers all that it finds, and the placer leaves out what fits no field.
            bias = {name: each for name, each in method.null_bias.items() if name not in quoted}
            return replace(method, null_bias=bias, placer=await placer_for(quoted, schema, encoder), encoder=encoder)
    except StartupError as error:
        notify(f"The model answers by itself, which is less often right: {error}")
    return method


async def _shown_examples(
    task: Task, examples: Sequence[Example], memo: EmbeddingMemo | None, context: int, notify: Callable[[str], object]
) -> Method:
    schema = task.record
    heads = await useful_heads(schema, examples, memo)
    # In characters: under half of the context, since a token has two or more.
    chooser = ExampleChooser([turn_of(example, schema, heads) for example in examples], room=context)
    has_only_heads = bool(heads) and heads.keys() == schema.fields.keys()
    if not chooser and not has_only_heads:
        notify("The examples are too long to be shown to this model; `ferrule tune` can use them.")
    return Method(
        system=task.system,
        examples=chooser,
        is_sparse=True,
        has_unique_quotes=have_unique_quotes(schema, examples),
        heads=heads,
        encoder=memo.encoder if memo else None,
        # A head's scale is fitted with each example left out in turn.
        calibration=Calibration() if has_only_heads and len(examples) >= LEAST_EXAMPLES else None,
    )


def turn_of(example: Example, schema: RecordSchema, without: Collection[str]) -> Turn:
    answer = schema.sparse(example.data, example.text, without)
    members = answer.items() if schema.fields and isinstance(answer, dict) else ()
    traits = (f"{name}={value}" if schema.fields[name].labels else name for name, value in members)
    return Turn(example.text, json.dumps(answer, ensure_ascii=False), frozenset(traits))


def have_unique_quotes(schema: RecordSchema, examples: Sequence[Example]) -> bool:
    records = [example.data for example in examples if isinstance(example.data, dict)]
    lists = (data.get(name) for data in records for name, field in schema.fields.items() if field.lists_quotes)
    return all(len(set(map(json.dumps, each))) == len(each) for each in lists if isinstance(each, list))

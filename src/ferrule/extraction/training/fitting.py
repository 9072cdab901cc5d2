"""From a schema, and any examples, to the components that fill its fields."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from functools import partial

from ferrule.extraction.calibration import LEAST_EXAMPLES
from ferrule.extraction.components.component import Component, Context, Trained
from ferrule.extraction.components.labels import MANY_LABELS, Labels
from ferrule.extraction.components.tagger import Tagger
from ferrule.extraction.examples import Example
from ferrule.extraction.models.backend import Backend
from ferrule.extraction.models.encoders import Encoders
from ferrule.extraction.pipeline import AnyComponent, Fitted, Pipeline
from ferrule.extraction.schema import Schema
from ferrule.extraction.task import Task
from ferrule.extraction.training.labelling import fit_labels
from ferrule.extraction.training.prompting import plain_generator, taught
from ferrule.extraction.training.selection import Candidate, Selection
from ferrule.extraction.training.tagging import fit_tagger
from ferrule.extraction.training.targets import taggable_fields


async def fit(
    task: Task,
    examples: Sequence[Example],
    backend: Backend,
    encoders: Encoders,
    notify: Callable[[str], object],
    has_details: bool = False,
) -> Pipeline:
    """Raises what would be wrong for every text."""
    await backend.vet(task.schema)
    if not backend.is_ferrule:  # it would not hold a date to a quote, and its model may be better than an encoder
        task = task.with_written_dates()
        if not examples:
            return Pipeline(task, backend, encoders, Fitted(components=(plain_generator(task),)), has_details)
    fitted = None
    if examples:  # copies, so that what is embedded of them is let go afterwards
        fitted = await _selected(task, [replace(each) for each in examples], backend, encoders, notify)
    unlabelled = [name for name in task.record.fields if not examples or name in examples[0].unknown]
    if fitted is None or unlabelled:
        fitted = Fitted(
            components=[*(fitted.components if fitted else ()), *_generating(task, unlabelled, [], backend, encoders)]
        )
    return Pipeline(task, backend, encoders, fitted, has_details)


async def _selected(
    task: Task, examples: Sequence[Example], backend: Backend, encoders: Encoders, notify: Callable[[str], object]
) -> Fitted:
    schema = task.record
    names = tuple(name for name in schema.fields if name not in examples[0].unknown)

    async def fit_generator(shown: Sequence[Example]) -> Sequence[Component]:
        return _generating(task, names, shown, backend, encoders)

    quick = await quick_candidates(schema, examples, encoders) if encoders else []
    generator, calibration = Candidate(names, fit_generator), None
    if quick and len({example.text for example in examples}) >= LEAST_EXAMPLES:
        selection = Selection(examples, Context(schema, backend, encoders, wants_probs=True))
        components, calibration = await selection.choose(quick, generator)
    else:  # too few to compare on, so each field has its first candidate
        many = {each.fields: each for each in quick[::-1] if len(schema.fields[each.fields[0]].choices) >= MANY_LABELS}
        components = [own for each in (*many.values(), generator) for own in await each.fit(examples)]
    fitted = Fitted.model_validate({"components": components, "calibration": calibration})
    assert fitted.generator
    settled = {name for each in fitted.trained for name in each.fields}
    if not fitted.generator.turns and (not names or settled != set(names)):
        notify("The examples are too long to be shown to this model; `ferrule tune` can use them.")
    return fitted


def _generating(
    task: Task, names: Sequence[str], examples: Sequence[Example], backend: Backend, encoders: Encoders
) -> list[AnyComponent]:
    """An encoder can correct only a model whose probabilities are known."""
    return taught(task, names, examples, backend.context_length, encoders if backend.is_ferrule else Encoders(None))


async def quick_candidates(schema: Schema, examples: Sequence[Example], encoders: Encoders) -> list[Candidate]:
    """Those that need no generation, in order of preference."""
    labelled = [name for name, field in schema.fields.items() if field.choices and name not in examples[0].unknown]
    tagged = taggable_fields(schema, examples) if len(examples) >= LEAST_EXAMPLES else []
    candidates = []
    for encoder in await encoders.candidates([each.text for each in examples]) if labelled or tagged else ():
        fits: dict[tuple[str, ...], Callable[[Sequence[Example]], Awaitable[Trained]]] = {
            (name,): partial(fit_labels, name, schema=schema, encoder=encoder) for name in labelled
        }
        if tagged:
            fits[tuple(tagged)] = partial(fit_tagger, tagged, schema=schema, encoder=encoder)
        floor = await encoder.least_familiarity([example.text for example in examples])
        candidates += [Candidate(names, partial(_with_floor, own, floor)) for names, own in fits.items()]
    return candidates


async def _with_floor(
    fit_one: Callable[[Sequence[Example]], Awaitable[Trained]], least_familiarity: float, examples: Sequence[Example]
) -> Sequence[Component]:
    return [(await fit_one(examples)).model_copy(update={"least_familiarity": least_familiarity})]


async def refitted(fitted: Fitted, examples: Sequence[Example], schema: Schema, encoders: Encoders) -> Fitted:
    """The same components for the same fields, with those of the encoder fitted to these examples."""
    components: list[Component] = []
    for each in fitted.components:
        if isinstance(each, Labels):
            fresh: Trained = await fit_labels(each.fields[0], examples, schema, encoders.named(each.encoder))
            fresh = fresh.model_copy(update={"scale": each.scale})  # which the calibration rests on
        elif isinstance(each, Tagger):
            fresh = await fit_tagger(each.fields, examples, schema, encoders.named(each.encoder))
        else:
            components.append(each)
            continue
        components.append(fresh.model_copy(update={"least_familiarity": each.least_familiarity}).always())
    return Fitted.model_validate({"components": components})

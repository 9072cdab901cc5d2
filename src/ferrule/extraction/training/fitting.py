"""From a schema, and any examples, to the components that fill its fields."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Collection, Sequence
from functools import partial

from ferrule.extraction.calibration import LEAST_EXAMPLES
from ferrule.extraction.components.component import Component, Context, Trained
from ferrule.extraction.components.generator import plain_generator, taught_generator, untaught_generator
from ferrule.extraction.components.labels import MANY_LABELS, LabelNames, Labels, fit_labels
from ferrule.extraction.components.tagger import Tagger
from ferrule.extraction.evaluation.scores import fields_of
from ferrule.extraction.examples import Example
from ferrule.extraction.models.backend import Backend
from ferrule.extraction.models.encoder import Encoder
from ferrule.extraction.models.encoders import Encoders
from ferrule.extraction.pipeline import Fitted, Pipeline
from ferrule.extraction.schema import Schema
from ferrule.extraction.task import Task
from ferrule.extraction.training.selection import Candidate, Selection
from ferrule.extraction.training.tagging import fit_tagger, taggable_fields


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
    fitted = await _taught(task, examples, backend, encoders.remembering(), notify) if examples else None
    unlabelled = [name for name in task.record.fields if not examples or name in examples[0].unknown]
    if fitted is None or unlabelled:
        taught = fitted.components if fitted else ()
        fitted = Fitted(components=(*taught, *untaught(task, unlabelled, encoders).components))
    return Pipeline(task, backend, encoders, fitted, has_details)


def untaught(task: Task, names: Collection[str], encoders: Encoders) -> Fitted:
    uses_encoder = bool(encoders) and not task.instructions  # which it cannot follow
    by_name = [LabelNames(fields=(name,)) for name in names if uses_encoder and task.record.fields[name].has_topics]
    # It writes the labels too, since it then finds the other fields better.
    return Fitted(components=(*by_name, untaught_generator(task, names, uses_encoder)))


async def _taught(
    task: Task, examples: Sequence[Example], backend: Backend, encoders: Encoders, notify: Callable[[str], object]
) -> Fitted:
    schema = task.record
    names = tuple(name for name in schema.fields if name not in examples[0].unknown)

    async def fit_generator(shown: Sequence[Example]) -> Component:
        return taught_generator(task, names, shown, backend.context_length)

    quick = await quick_candidates(schema, examples, encoders) if encoders else []
    calibration = None
    if quick and len({example.text for example in examples}) >= LEAST_EXAMPLES:
        selection = Selection(examples, Context(schema, backend, encoders, wants_probs=True))
        components, calibration = await selection.choose(quick, Candidate(names, fit_generator))
    else:  # too few to compare on; the last of a field's candidates has the encoder that reads the texts best
        many = {each.fields: each for each in quick if len(schema.fields[each.fields[0]].choices) >= MANY_LABELS}
        components = [*[await each.fit(examples) for each in many.values()], await fit_generator(examples)]
    fitted = Fitted.model_validate({"components": components, "calibration": calibration})
    assert fitted.generator
    settled = {name for each in components[:-1] for name in each.fields}
    if not fitted.generator.chooser and (not names or settled != set(names)):
        notify("The examples are too long to be shown to this model; `ferrule tune` can use them.")
    return fitted


async def quick_candidates(schema: Schema, examples: Sequence[Example], encoders: Encoders) -> list[Candidate]:
    """Those that need no generation, the quickest first."""
    labelled = [name for name, field in schema.fields.items() if field.choices and name not in examples[0].unknown]
    tagged = taggable_fields(schema, examples) if len(examples) >= LEAST_EXAMPLES else []
    candidates = []
    for encoder in await encoders.candidates([each.text for each in examples]) if labelled or tagged else ():
        fits: dict[tuple[str, ...], Callable[[Sequence[Example]], Awaitable[Trained]]] = {
            (name,): partial(_fit_labels, name, schema, encoder) for name in labelled
        }
        if tagged:
            fits[tuple(tagged)] = partial(fit_tagger, tagged, schema=schema, encoder=encoder)
        floor = min([await encoder.familiarity(example.text) for example in examples]) / 2
        candidates += [Candidate(names, partial(_with_floor, own, floor)) for names, own in fits.items()]
    return candidates


async def _fit_labels(name: str, schema: Schema, encoder: Encoder, examples: Sequence[Example]) -> Labels:
    values = [fields_of(example.data).get(name) for example in examples]
    return await fit_labels(name, schema, [example.text for example in examples], values, encoder)


async def _with_floor(
    fit_one: Callable[[Sequence[Example]], Awaitable[Trained]], least_familiarity: float, examples: Sequence[Example]
) -> Component:
    return (await fit_one(examples)).model_copy(update={"least_familiarity": least_familiarity})


async def refitted(fitted: Fitted, examples: Sequence[Example], schema: Schema, encoders: Encoders) -> Fitted:
    """The same components for the same fields, with those of the encoder fitted to these examples."""
    components: list[Component] = []
    for each in fitted.components:
        if isinstance(each, Labels):
            labels = await _fit_labels(each.fields[0], schema, encoders.named(each.encoder), examples)
            components.append(labels.model_copy(update={"scale": each.scale}))  # which the calibration rests on
        elif isinstance(each, Tagger):
            components.append(await fit_tagger(each.fields, examples, schema, encoders.named(each.encoder)))
        else:
            components.append(each)
    return Fitted.model_validate({"components": components})

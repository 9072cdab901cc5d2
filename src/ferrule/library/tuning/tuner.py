"""One run of tuning: score, train, score again, and calibrate."""

from __future__ import annotations

import asyncio
import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

from ferrule.core.errors import Refusal, StartupError, install_hint
from ferrule.core.types import Json
from ferrule.extraction.calibration import LEAST_EXAMPLES
from ferrule.extraction.components.generator import Generator
from ferrule.extraction.components.labels import Labels
from ferrule.extraction.evaluation.trial import Trial
from ferrule.extraction.examples import Example, have_unique_quotes
from ferrule.extraction.folder import Tuned
from ferrule.extraction.models.encoders import Encoders
from ferrule.extraction.models.local import LocalBackend
from ferrule.extraction.outcome import Outcome
from ferrule.extraction.pipeline import Fitted, Pipeline
from ferrule.extraction.schema import Schema
from ferrule.extraction.task import Task
from ferrule.extraction.training.fitting import fit, refitted
from ferrule.extraction.training.held_out import answer_until, calibrate, folds, is_clearly_better, mistakes, without
from ferrule.extraction.training.prompting import turn_of, untaught
from ferrule.library.runtime import Runtime
from ferrule.library.tuning.destination import Destination, new_manifest
from ferrule.model.opening import open_checkpoint

Answered = list[tuple[Example, Outcome]]

_PROMPT = "Extract."  # the examples teach the rest, and every token here is paid for in each step
_FOLDS, _MOST_HELD_OUT = 7, 150
_SCORING_SHARE = 0.12  # of the time, for each of the two scorings
_FITTING_SHARE = 0.3
_SAVING_SECONDS = 30  # with fitting the encoder's components again
_LONGEST_SAMPLE = 4096  # tokens; memory grows with the square of this


class Tuner:
    def __init__(
        self,
        task: Task,
        runtime: Runtime,
        encoders: Encoders,
        destination: Destination,
        notify: Callable[[str], object],
        shows_progress: bool,
    ) -> None:
        self._task, self._runtime, self._encoders, self._destination = task, runtime, encoders, destination
        self._notify, self._shows_progress = notify, shows_progress

    def run(self, examples: Sequence[Example], deadline: float) -> Json:
        """Gives the counts and scores, which the folder keeps too."""
        # People's labels are held out, since a model's would measure only agreement with it.
        held = folds([each for each in examples if not each.labelled_by] or examples, _FOLDS)[0][:_MOST_HELD_OUT]
        training = without(held, examples)
        self._notify(f"Of {len(examples)} examples, {len(held)} are held out to score and to calibrate.")
        quick = self._runtime.wait(self._fitted_quickly(training, (deadline - time.monotonic()) * _FITTING_SHARE))
        tuned, started = self._planned(quick, training), time.monotonic()
        bare = Fitted(components=untaught(self._task, self._task.record.fields, self._encoders))
        alone = tuned.having(has_adapter=False, fitted=bare)
        before = self._answer(alone, held, started + (deadline - started) * _SCORING_SHARE)
        reserve = min((time.monotonic() - started) * 1.5 + _SAVING_SECONDS, (deadline - started) / 3)
        report: Json = {"examples": len(examples), "model_labelled": sum(bool(each.labelled_by) for each in examples)}
        with self._destination.staging() as staged:
            if tuned.manifest.has_adapter:
                report |= self._train(tuned, training, staged, deadline - reserve)
            self._runtime.wait(replace(tuned, folder=staged).write(self._runtime.service, self._encoders))
            self._destination.take(staged)
        self._notify(f"{tuned.folder} is ready for use. Scoring it...")
        tuned, after = self._with_what_beats_the_adapter(tuned, quick, held, deadline - 1)
        report |= {"held_out": len(after), "held_out_by_people": not any(each.labelled_by for each in held)}
        report |= {"before": _summary(self._task.record, before), "after": _summary(self._task.record, after)}
        outcomes = [
            (example, record.data, sure.confidence, {name: each.confidence for name, each in sure.fields.items()})
            for example, record in after
            if (sure := record.evidence)
        ]
        if not (calibration := calibrate(outcomes)):
            self._notify(
                f"Its confidence is uncalibrated, since fewer than {LEAST_EXAMPLES} held-out examples were scored."
            )
        # The encoder's components are quick to fit, so the held-out examples need not go to waste.
        fitted = self._runtime.wait(refitted(tuned.manifest.fitted, examples, self._task.record, self._encoders))
        tuned = tuned.having(fitted=fitted.model_copy(update={"calibration": calibration}), training=report)
        self._runtime.wait(tuned.write(self._runtime.service, self._encoders))
        return report

    async def _fitted_quickly(self, training: Sequence[Example], seconds: float) -> Fitted:
        """As `--examples` does it."""
        try:
            async with asyncio.timeout(seconds):
                backend = LocalBackend(self._runtime)
                return (await fit(self._task, training, backend, self._encoders, lambda notice: None)).fitted
        except TimeoutError:
            self._notify("There was no time to try the encoder; raise --minutes.")
            return Fitted(components=())

    def _planned(self, quick: Fitted, training: Sequence[Example]) -> Tuned:
        """The encoder keeps the fields of one label that it has won, and an adapter learns the others."""
        schema, settings = self._task.record, self._runtime.service.settings
        kept = [each for each in quick.components if isinstance(each, Labels)]
        kept = [each.always() for each in kept if not schema.fields[each.fields[0]].is_list]
        labelled = [each.fields[0] for each in kept]
        adapter = Generator(
            fields=tuple(name for name in schema.fields if name not in labelled),
            system=_PROMPT,
            may_think=False,
            is_sparse=True,
            has_unique_quotes=have_unique_quotes(schema, training),
        )
        has_adapter = bool(adapter.fields or not kept)
        parts = [f"the encoder chooses {', '.join(labelled)}"] if kept else []
        parts += [f"an adapter writes {'the rest' if kept else 'each record'}"] if has_adapter else []
        self._notify(f"The method: {', and '.join(parts)}.")
        if has_adapter and open_checkpoint(settings.model, settings.revision).is_gguf:
            raise StartupError(
                "An adapter is not trained on GGUF; tune the original model, and use that with the file."
            )
        if has_adapter:
            _require_training_libraries()
        fitted = Fitted(components=(*kept, adapter) if has_adapter else tuple(kept))
        return Tuned(self._destination.folder, new_manifest(self._task, fitted, settings)).having(
            has_adapter=has_adapter
        )

    def _with_what_beats_the_adapter(
        self, tuned: Tuned, quick: Fitted, held: Sequence[Example], deadline: float
    ) -> tuple[Tuned, Answered]:
        """After little training, what `--examples` uses may be better."""
        written, own = self._answer(tuned, held, deadline), tuned.manifest.fitted
        open_fields = own.generator.fields if own.generator else ()
        rivals = [each.always() for each in quick.trained if each.fields[0] in open_fields]
        if not rivals:
            return tuned, written
        rival = tuned.having(fitted=Fitted.model_validate({"components": [*rivals, *own.components]}))
        tagged = self._answer(rival, [example for example, _ in written], deadline)
        names = [name for each in rivals for name in each.fields]
        theirs, ours = (
            [sum(mistakes(name, example, record.data) for name in names) for example, record in answered]
            for answered in (tagged, written)
        )
        if len(tagged) < len(written) or not is_clearly_better(theirs, ours):
            return tuned, written
        self._notify(
            f"The encoder will fill {', '.join(names)}: it made {sum(theirs)} mistakes, and the adapter {sum(ours)}."
        )
        return rival, tagged

    def _answer(self, tuned: Tuned, examples: Sequence[Example], deadline: float) -> Answered:
        backend = LocalBackend(self._runtime, adapter=tuned.adapter)
        pipeline = Pipeline(self._task, backend, self._encoders, tuned.manifest.fitted, has_details=True)
        return self._runtime.wait(answer_until(deadline, pipeline.extract, examples))

    def _train(self, tuned: Tuned, training: Sequence[Example], folder: Path, deadline: float) -> Json:
        from ferrule.library.tuning.lora import Sample, train_adapter

        model, backend = self._runtime.service.model, LocalBackend(self._runtime)
        generator, schema = tuned.manifest.fitted.generator, self._task.record
        assert generator
        samples = []
        for example in training:
            answer = turn_of(example, schema, generator.fields).answer
            try:
                sample = Sample(
                    backend.prompt_tokens(generator.question(example.text, schema)),
                    [*model.vocabulary.spell(answer.encode()), *model.vocabulary.eos_ids[:1]],
                )
            except (Refusal, UnicodeError) as error:
                self._notify(f"The example at {example.place} is left out: {error}")
                continue
            if sample.length > min(backend.context_length, _LONGEST_SAMPLE):
                self._notify(f"The example at {example.place} is left out: it is too long to train on; split it.")
            else:
                samples.append(sample)
        if not samples:
            raise StartupError("No example is left to train on.")
        assert model.runner.abilities.adapters
        layers = sorted({name.rpartition(".")[2] for name in model.runner.abilities.adapters.shapes} - {"lm_head"})
        settings = replace(
            self._runtime.service.settings, model=tuned.manifest.base_model, revision=tuned.manifest.revision
        )
        with _stopped_by_interrupt() as stop:
            trained = train_adapter(samples, settings, layers, folder, deadline, stop, self._shows_progress)
        if stop.is_set() and not trained.steps:
            raise KeyboardInterrupt
        if stop.is_set():
            self._notify("Training was stopped, and what it has learnt is kept.")
        elif trained.passes < 1:
            self._notify(f"There was time for only {trained.passes:.0%} of the examples; raise --minutes.")
        return {"passes": round(trained.passes, 2), "interrupted": stop.is_set()}


def _require_training_libraries() -> None:
    if not all(map(find_spec, ("torch", "transformers", "peft"))):
        raise StartupError(f"Training an adapter needs PyTorch and PEFT; {install_hint('tune')}")


@contextmanager
def _stopped_by_interrupt() -> Iterator[threading.Event]:
    """The first Ctrl-C lets the step finish and the adapter be saved. A second acts as usual."""
    stop, usual = threading.Event(), signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(usual):
        yield stop
        return

    def ask_to_stop(*_: object) -> None:
        stop.set()
        signal.signal(signal.SIGINT, usual)

    signal.signal(signal.SIGINT, ask_to_stop)
    try:
        yield stop
    finally:
        signal.signal(signal.SIGINT, usual)


def _summary(schema: Schema, answered: Answered) -> Json | None:
    if not answered:
        return None
    scores = Trial(
        schema, [example for example, _ in answered], [replace(own, evidence=None) for _, own in answered], 1
    ).evaluation()
    f1 = scores.records_right if scores.f1 is None else scores.f1
    return {
        "records": scores.rows,
        "f1": f1,
        "records_right": scores.records_right,
        "absent_but_filled": scores.absent_but_filled,
    }

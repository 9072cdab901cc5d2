"""One run of tuning: score, train, score again, and calibrate."""

from __future__ import annotations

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
from ferrule.library.runtime import Runtime
from ferrule.library.tuning.destination import Destination
from ferrule.model.opening import open_checkpoint
from ferrule.tasks.calibration import LEAST_EXAMPLES
from ferrule.tasks.embedding_memo import EmbeddingMemo
from ferrule.tasks.encoder import Encoder
from ferrule.tasks.examples import Example
from ferrule.tasks.extraction import Task
from ferrule.tasks.held_out import Answered, answer_until, calibrate, f1_of, split
from ferrule.tasks.label_fields import heads_for, useful_heads
from ferrule.tasks.local_backend import LocalBackend
from ferrule.tasks.pipeline import Pipeline
from ferrule.tasks.scores import score
from ferrule.tasks.tagger import fit_tagger
from ferrule.tasks.teaching import Teaching, have_unique_quotes, tuned_method, turn_of
from ferrule.tasks.tuned import HeadEntry, Manifest, Tuned

_PROMPT = "Extract."  # the examples teach the rest, and every token here is paid for in each step
_SCORING_SHARE = 0.12  # of the time, for each of the two scorings
_SAVING_SECONDS = 30  # with fitting a tagger twice
_TAGGING_SECONDS = 10
_CLEARLY_BETTER = 0.02
_LONGEST_SAMPLE = 4096  # tokens; memory grows with the square of this


class Tuner:
    def __init__(
        self,
        task: Task,
        runtime: Runtime,
        encoder: Encoder | None,
        destination: Destination,
        notify: Callable[[str], object],
        shows_progress: bool,
    ) -> None:
        self._task, self._runtime, self._encoder, self._destination = task, runtime, encoder, destination
        self._notify, self._shows_progress = notify, shows_progress
        self._memo = EmbeddingMemo(encoder) if encoder else None

    def run(self, examples: Sequence[Example], deadline: float) -> Json:
        """Gives the counts and scores, which the folder keeps too."""
        held, training = split(examples)
        self._notify(f"Of {len(examples)} examples, {len(held)} are held out to score and to calibrate.")
        tuned = self._with_heads(training)
        if tuned.manifest.has_adapter:
            _require_training_libraries()

        started = time.monotonic()
        before = self._answer(Teaching(encoder=self._encoder), held, started + (deadline - started) * _SCORING_SHARE)
        reserve = min((time.monotonic() - started) * 1.5 + _SAVING_SECONDS, (deadline - started) / 3)
        report: Json = {"examples": len(examples), "model_labelled": sum(bool(each.labelled_by) for each in examples)}
        with self._destination.staging() as staged:
            if tuned.manifest.has_adapter:
                report |= self._train(tuned, training, staged, deadline - reserve)
            replace(tuned, folder=staged).write()
            self._destination.take(staged)

        self._notify(f"{tuned.folder} is ready for use. Scoring it...")
        after = self._answer(Teaching(tuned=tuned, encoder=self._encoder), held, deadline - 1)
        try:
            tuned, after = self._with_tagger_if_better(tuned, after, training, deadline - 1)
        except StartupError as error:
            self._notify(f"The adapter was not compared with the encoder: {error}")
        report |= {"held_out": len(after), "held_out_by_people": not any(each.labelled_by for each in held)}
        report |= {"before": _summary(before), "after": _summary(after)}
        if not (calibration := calibrate(after)):
            self._notify(
                f"Its confidence is uncalibrated, since fewer than {LEAST_EXAMPLES} held-out examples were scored."
            )
        tuned = self._runtime.wait(self._refitted(tuned, examples))
        tuned.having(calibration=calibration, training=report).write()
        return report

    def _with_heads(self, training: Sequence[Example]) -> Tuned:
        schema, settings = self._task.record, self._runtime.service.settings
        heads = self._runtime.wait(useful_heads(schema, training, self._memo))
        has_adapter = not heads or heads.keys() != schema.fields.keys()
        parts = [f"a head chooses {', '.join(heads)}"] * bool(heads)
        parts += [f"an adapter writes {'the rest' if heads else 'each record'}"] * has_adapter
        self._notify(f"The method: {', and '.join(parts)}.")
        checkpoint = open_checkpoint(settings.model, settings.revision)
        if has_adapter and checkpoint.is_gguf:
            raise StartupError(
                "An adapter is not trained on GGUF; tune the original model, and use that with the file."
            )
        manifest = Manifest(
            base_model=settings.model if checkpoint.revision else str(Path(settings.model).expanduser().absolute()),
            revision=checkpoint.revision,
            record_schema=self._task.schema,
            prompt=_PROMPT,
            locale=self._task.locale,
            has_adapter=has_adapter,
            has_unique_quotes=have_unique_quotes(schema, training),
            encoder=self._encoder.model if heads and self._encoder else None,
            heads={name: HeadEntry(labels=list(head.labels), scale=head.scale) for name, head in heads.items()},
        )
        return Tuned(self._destination.folder, manifest, heads)

    def _with_tagger_if_better(
        self, tuned: Tuned, written: Answered, training: Sequence[Example], deadline: float
    ) -> tuple[Tuned, Answered]:
        """After little training, the tagger that `--examples` uses may find quotes better than the adapter does."""
        if not (self._memo and len(training) >= LEAST_EXAMPLES and time.monotonic() + _TAGGING_SECONDS < deadline):
            return tuned, written
        if not (tagger := self._runtime.wait(fit_tagger(self._task.record, training, self._memo))):
            return tuned, written
        rival = replace(tuned, tagger=tagger).having(
            tagged_fields=list(tagger.fields), encoder=self._memo.encoder.model
        )
        tagged = self._answer(Teaching(tuned=rival, encoder=self._encoder), [each for each, _ in written], deadline)
        own, other = f1_of(tagger.fields, written), f1_of(tagger.fields, tagged)
        if len(tagged) < len(written) or other <= own + _CLEARLY_BETTER:
            return tuned, written
        self._notify(f"The encoder will find the quotes, since its F1 is {other:.2f}, and the adapter's {own:.2f}.")
        return rival, tagged

    async def _refitted(self, tuned: Tuned, examples: Sequence[Example]) -> Tuned:
        """Heads and taggers are quick to fit, so the held-out examples need not go to waste."""
        if not self._memo:
            return tuned
        heads = await heads_for(tuned.heads, self._task.record, examples, self._memo)
        return replace(
            tuned,
            heads={name: replace(head, scale=tuned.heads[name].scale) for name, head in heads.items()},
            tagger=tuned.tagger and await fit_tagger(self._task.record, examples, self._memo),
        )

    def _answer(self, teaching: Teaching, examples: Sequence[Example], deadline: float) -> Answered:
        backend = LocalBackend(self._runtime, adapter=teaching.tuned.adapter if teaching.tuned else None)
        pipeline = self._runtime.wait(teaching.pipeline(self._task, backend, has_details=True))
        return self._runtime.wait(answer_until(deadline, pipeline, examples))

    def _train(self, tuned: Tuned, training: Sequence[Example], folder: Path, deadline: float) -> Json:
        from ferrule.library.tuning.lora import Sample, train_adapter

        model, backend = self._runtime.service.model, LocalBackend(self._runtime)
        pipeline = Pipeline(self._task, backend, tuned_method(tuned, self._encoder))
        samples = []
        for example in training:
            answer = turn_of(example, self._task.record, tuned.heads).answer
            try:
                sample = Sample(
                    backend.prompt_tokens(pipeline.question(example.text)),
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


def _summary(answered: Answered) -> Json | None:
    if not answered:
        return None
    scores = score([example for example, _ in answered], [record for _, record in answered])
    figures = {name: getattr(scores, name) for name in ("f1", "records_right", "absent_but_filled")}
    return {"records": len(answered), **figures}

"""One run of tuning: try candidates from the fastest on, keep the best team, and calibrate it."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path

from ferrule.core.settings import Settings
from ferrule.core.types import Json
from ferrule.extraction.calibration import LEAST_EXAMPLES
from ferrule.extraction.components.component import Component, Trained
from ferrule.extraction.components.labels import MANY_LABELS, Labels
from ferrule.extraction.components.tuned_encoder import TunedEncoder
from ferrule.extraction.evaluation.precision.sampling import Split
from ferrule.extraction.folder import Tuned, new_manifest
from ferrule.extraction.models.local import LocalBackend
from ferrule.extraction.pipeline import Fitted, Pipeline
from ferrule.extraction.task import Task
from ferrule.extraction.training.fitting import quick_candidates, refitted
from ferrule.extraction.training.held_out import folds, without
from ferrule.extraction.training.prompting import untaught
from ferrule.library.runtime import Runtime
from ferrule.library.tuning.adapter_tuner import AdapterTuner
from ferrule.library.tuning.contest import Contest, Entry, Team, with_helpers
from ferrule.library.tuning.destination import Destination
from ferrule.library.tuning.encoder_tuner import EncoderTuner
from ferrule.library.tuning.limits import Limits
from ferrule.model.peft import FILES as ADAPTER_FILES
from ferrule.runners.loading import uses_gpu

_FOLDS, _MOST_HELD_OUT = 5, 200
_PREFIX_BYTES = 64 << 20
_GPU_KV_BYTES = 2 << 30  # by default it would take what training needs
_GOOD_F1 = 0.75  # an adapter takes many times as long as an encoder, so it is tried only below this


class Tuner:
    def __init__(
        self,
        task: Task,
        split: Split,
        runtime: Runtime,
        encoder: str | None,
        notify: Callable[[str], object],
    ) -> None:
        self._split, examples = split, split.taught
        self._task, self._examples, self._runtime, self._notify = task, examples, runtime, notify
        # People's labels are held out, since a model's would measure only agreement with it.
        trusted = [each for each in examples if not each.labelled_by] or examples
        self._held = folds(trusted, _FOLDS, task.record)[0][:_MOST_HELD_OUT]
        self._training = without(self._held, examples)
        self._encoder = EncoderTuner(task.record, examples, runtime, encoder, notify)
        self._adapter = AdapterTuner(task.record, runtime, notify)
        self._contest = Contest(self._held, task.record, runtime, self._encoder.encoders, notify)

    def close(self) -> None:
        self._encoder.encoders.close()

    def run(self, destination: Destination, limits: Limits) -> Json:
        """Gives the counts and scores, which the folder keeps too."""
        contest, names, encoders = self._contest, list(self._task.record.fields), self._encoder.encoders
        self._notify(f"Of {len(self._examples)} examples, {len(self._held)} are held out to choose and to calibrate.")
        with destination.staging() as staged:
            alone = contest.enter(
                "The schema alone", untaught(self._task, names, encoders), limits.share(0.04).deadline
            )
            team = self._encoders_team(staged, limits)
            team = self._with_adapter(team, staged, limits)
            for entry in team:
                self._notify(f"{entry.name} fills {', '.join(entry.component.fields) or 'each record'}.")
            answers = contest.answers(team)
            if not (calibration := contest.judge.calibration(answers)):
                self._notify(f"Its confidence is uncalibrated: fewer than {LEAST_EXAMPLES} examples were scored.")
            fitted = Fitted.model_validate({"components": self._finished(team, staged, limits.share(0.8))})
            if limits.stop.is_set():
                self._notify("Training was stopped, and what it has learnt is kept.")
            report = {
                "examples": len(self._examples),
                "model_labelled": sum(bool(each.labelled_by) for each in self._examples),
                "held_out": len(answers.records),
                "held_out_by_people": not any(each.labelled_by for each in self._held),
                "interrupted": limits.stop.is_set(),
                "before": contest.summary(alone[0].answers, names),
                "after": contest.summary(answers, names),
                "candidates": contest.scores,
                **self._encoder.report(fitted.tuned_encoder),
                **self._adapter.report(fitted.generator),
            }
            manifest = new_manifest(self._task, fitted.model_copy(update={"calibration": calibration}), self._settings)
            tuned = Tuned(staged, manifest).having(has_adapter=bool(fitted.generator), training=report)
            if self._split.precision is not None:
                backend = LocalBackend(self._runtime, adapter=tuned.adapter)
                pipeline = Pipeline(self._task, backend, encoders, tuned.manifest.fitted, has_details=True)
                check = self._runtime.wait(self._split.check(pipeline.extract))
                report["bound"] = check and asdict(check.bound)
                tuned = tuned.with_check(check)
            self._runtime.wait(tuned.write(self._runtime.service, encoders))
            for name in () if tuned.adapter else ADAPTER_FILES:  # of one that lost
                (staged / name).unlink(missing_ok=True)
            destination.take(staged)
        return report

    @property
    def _settings(self) -> Settings:
        return self._runtime.service.settings

    def _encoders_team(self, staged: Path, limits: Limits) -> Team:
        contest, fields, names = self._contest, self._task.record.fields, self._encoder.fields
        if len(names) < len(fields):
            limits = limits.share(0.5)  # the rest is the adapter's
        helpers = self._helpers(limits.share(0.25))
        labels = [each for each in helpers if isinstance(each.component, Labels)]
        if len({each.text for each in self._examples}) < LEAST_EXAMPLES:  # too few to train on, or to compare
            return [each for each in labels if len(fields[each.component.fields[0]].choices) >= MANY_LABELS]
        best, is_labels_alone = labels, len(names) == len(labels)
        for index, model in enumerate(self._encoder.models(is_needed=len(labels) < len(names))):
            if limits.is_over or (index and not contest.can_be_beaten(best, names)):
                break
            if not (tuned := self._trained(model, staged / f"candidate-{index}", limits)):
                break
            team = with_helpers(tuned, helpers, is_labels_alone)
            if not index or contest.beats(team, best, names):
                best = team
            if not any(isinstance(each.component, TunedEncoder) for each in team):
                break  # training does not help these labels
        return best

    def _trained(self, model: str, folder: Path, limits: Limits) -> Entry | None:
        entry = None
        for is_retry in (False, True):
            own = folder.with_suffix(".again") if is_retry else folder
            if not (component := self._encoder.trained(model, self._training, own, limits.share(0.6), is_retry)):
                break
            (entry,) = self._contest.enter(f"{model}, trained", [component], limits.share(0.5).deadline)
            if limits.is_over or not self._contest.last_has_collapsed:
                break
        return entry

    def _helpers(self, limits: Limits) -> Team:
        """The components of `--examples`, whose encoder is not trained."""

        async def fit_all() -> list[Trained]:
            async with asyncio.timeout(limits.seconds):
                candidates = await quick_candidates(self._task.record, self._training, self._encoder.encoders)
                firsts = {each.fields: each for each in reversed(candidates)}.values()
                fitted = [own for each in firsts for own in await each.fit(self._training)]
                return [each.always() for each in fitted if isinstance(each, Trained)]

        try:
            helpers = self._runtime.wait(fit_all()) if self._encoder.encoders else []
        except TimeoutError:
            self._notify("There was no time to try an encoder as it is; raise --minutes.")
            return []
        return self._contest.enter(f"{helpers[0].encoder}, as it is", helpers, limits.deadline) if helpers else []

    def _with_adapter(self, team: Team, staged: Path, limits: Limits) -> Team:
        """It writes the fields that no encoder can, and competes for the quotes of one that does badly."""
        contest, fields = self._contest, self._task.record.fields
        filled = {name for each in team for name in each.component.fields}
        is_needed = not fields or filled != fields.keys()
        quotes = [name for name in fields if name in filled and not fields[name].choices]
        scores = contest.summary(contest.answers(team), quotes) if quotes else None
        contested = quotes if scores and scores["f1"] < _GOOD_F1 and self._adapter.can_learn(self._training) else []
        if not is_needed and (limits.is_over or not contest.can_be_beaten(team, contested)):
            return team
        names = [name for name in fields if name not in filled or name in contested]
        generator, adapter = self._adapter.trained(names, self._training, staged, limits.share(0.75))
        if not adapter and is_needed:
            raise KeyboardInterrupt
        if not adapter:
            return team
        written = contest.enter(
            f"{self._settings.model}, with an adapter", [generator], limits.share(0.7).deadline, adapter
        )
        if contested and contest.beats(written, team, contested):
            rest = (each.narrowed(filled.difference(contested)) for each in team)
            return [each for each in rest if each.component.fields] + written
        return team + written if is_needed else team

    def _finished(self, team: Team, staged: Path, limits: Limits) -> list[Component]:
        """The encoders go on to learn the held-out examples too."""
        fitted = Fitted.model_validate({"components": [each.component for each in team]})
        fitted = self._runtime.wait(refitted(fitted, self._examples, self._task.record, self._encoder.encoders))
        return [
            self._encoder.finished(each, staged, limits) if isinstance(each, TunedEncoder) else each
            for each in fitted.components
        ]


def tuning_runtime(settings: Json) -> Runtime:
    own = {name: value for name, value in settings.items() if name != "model"}
    sizes = {"prefix_cache_bytes": _PREFIX_BYTES}
    if uses_gpu(own.get("device", "auto")) and not own.get("gpu_memory_utilization"):
        sizes["kv_cache_memory_bytes"] = _GPU_KV_BYTES
    return Runtime(settings["model"], {**sizes, **own, "enable_lora": True})

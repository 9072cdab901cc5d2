"""Trains the encoders that `tune` tries, and makes the chosen one ready for use."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict
from importlib.util import find_spec
from pathlib import Path
from statistics import fmean

import numpy as np

from ferrule.core.concurrency import for_each
from ferrule.core.errors import Refusal, StartupError, brief, install_hint
from ferrule.core.settings import DEFAULT_ENCODER
from ferrule.core.types import Json
from ferrule.extraction.components.tuned_encoder import TunedEncoder
from ferrule.extraction.examples import Example
from ferrule.extraction.folder import ENCODER
from ferrule.extraction.models.encoders import Encoders
from ferrule.extraction.schema import Schema
from ferrule.extraction.training.targets import tag_set, taggable_fields
from ferrule.library.runtime import Runtime
from ferrule.library.tuning.limits import Limits
from ferrule.library.tuning.recipes import LADDERS, Recipe, recipe_for
from ferrule.model.opening import open_checkpoint

_LARGER_COSTS = 4  # times the last one's time, at the least, for a larger encoder to have a chance
_REMEMBERED, _REMEMBERED_OF_ONE = 80_000, 800  # characters of the examples that a text is compared with
_ODD_SHARE = 0.01  # of those, that may be further from the rest than a familiar text is
_AT_ONCE = 16
_DOUBTED_BELOW, _MOST_DOUBTED = 0.3, 20


class EncoderTuner:
    def __init__(
        self,
        schema: Schema,
        examples: Sequence[Example],
        runtime: Runtime,
        choice: str | None,
        notify: Callable[[str], object],
    ) -> None:
        self._schema, self._examples, self._runtime, self._notify = schema, examples, runtime, notify
        self._choice = None if choice == "none" else choice
        self._tagged = taggable_fields(schema, examples)
        self._labels = {name: field.choices for name, field in schema.fields.items() if field.choices}
        self.fields = [*self._tagged, *self._labels] if self._choice else []
        # Only a sentence encoder is of use before it has been trained.
        embeds = self._choice in (None, DEFAULT_ENCODER) or _embeds(str(choice))
        self.encoders = Encoders(choice if embeds else None, runtime.service.settings)
        self._recipes: dict[str, tuple[Recipe, float]] = {}  # by checkpoint, with its passes
        self._agreement = defaultdict[str, dict[tuple[str, str], list[float]]](dict)  # by checkpoint, text and field
        self._last_seconds = 0.0

    def models(self, is_needed: bool) -> Sequence[str]:
        """The fastest first. Without PyTorch there are none, unless one `is_needed`."""
        if not self.fields:
            return []
        if not all(map(find_spec, ("torch", "transformers"))):
            if is_needed:
                raise StartupError(f"Training an encoder needs PyTorch; {install_hint('tune')}")
            self._notify(f"No encoder is trained, since that needs PyTorch; {install_hint('tune')}")
            return []
        if self._choice != DEFAULT_ENCODER:
            return [str(self._choice)]
        reader = self._runtime.wait(self.encoders.candidates([each.text for each in self._examples]))[0]
        return LADDERS[reader.model]

    def trained(
        self, model: str, examples: Sequence[Example], folder: Path, limits: Limits, is_retry: bool
    ) -> TunedEncoder | None:
        """None if there is too little time for it, or if one that came after the first cannot be had."""
        from ferrule.library.tuning.encoder_training import train_encoder

        if limits.seconds < self._last_seconds * (1 if is_retry else _LARGER_COSTS):
            self._notify(f"There is no time to try {model}; raise --minutes.")
            return None
        try:
            with limits.paused():
                recipe = recipe_for(model).gentler() if is_retry else recipe_for(model)
        except StartupError as error:
            if not self._recipes:
                raise
            self._notify(f"{model} is not tried: {error}")
            return None
        self._notify(f"Training {model}{' again, more gently' * is_retry}.")
        tags = tag_set(self._tagged, self._examples, self._schema)
        component = TunedEncoder(
            fields=tuple(self.fields), checkpoint=str(folder), tags=tags, labels=self._labels, window=recipe.window
        )
        run = train_encoder(component, examples, self._schema, recipe, self._runtime.service.settings, limits)
        self._last_seconds, self._recipes[str(folder)] = run.seconds, (recipe, run.passes)
        self._agreement[str(folder)] = run.agreement
        if run.passes < 1 and not limits.stop.is_set():
            self._notify(f"There was time for only {run.passes:.0%} of the examples; raise --minutes.")
        return component if run.passes else None

    def finished(self, component: TunedEncoder, staged: Path, limits: Limits) -> TunedEncoder:
        """Trained a little more on all of the examples, and told what they are like."""
        from ferrule.library.tuning.encoder_training import train_encoder

        source, final = component.checkpoint, component.model_copy(update={"checkpoint": str(staged / ENCODER)})
        self._recipes[final.checkpoint], self._agreement[final.checkpoint] = (
            self._recipes[source],
            self._agreement[source],
        )
        self.encoders.release(source)
        if limits.is_over:
            Path(source).rename(final.checkpoint)
        else:
            self._notify("Training it on the held-out examples too.")
            recipe, settings = self._recipes[source][0].continued(source), self._runtime.service.settings
            run = train_encoder(final, self._examples, self._schema, recipe, settings, limits.share(0.8))
            self._agreement[final.checkpoint] = run.agreement | self._agreement[source]
        return self._runtime.wait(self._with_examples(final))

    def report(self, kept: TunedEncoder | None) -> Json:
        """It names the doubtful labels too, by the last encoder that was trained."""
        agreement = next(reversed(self._agreement.values()), {})
        # At first a model knows no label, and in the end it knows even the wrong ones by heart.
        means = {key: fmean(own[len(own) // 8 : len(own) // 2 + 1]) for key, own in agreement.items()}
        worst = sorted((key for key, mean in means.items() if mean < _DOUBTED_BELOW), key=means.__getitem__)
        places = {each.text: each.place for each in self._examples}
        for text, name in worst[:_MOST_DOUBTED]:
            self._notify(f"Check the label of {name} at {places[text]}, which was hard to learn: {brief(text)}")
        report: Json = {"doubtful": [{"place": places[text], "field": name} for text, name in worst]}
        if kept:
            recipe, passes = self._recipes[kept.checkpoint]
            report |= {"recipe": asdict(recipe), "passes": round(passes, 2)}
        return report

    async def _with_examples(self, component: TunedEncoder) -> TunedEncoder:
        encoder, texts = self.encoders.tuned(component.checkpoint), list({each.text: 0 for each in self._examples})
        characters = sum(min(len(text), _REMEMBERED_OF_ONE) for text in texts)
        texts, found = texts[:: characters // _REMEMBERED + 1], dict[str, np.ndarray]()

        async def remember(text: str) -> None:
            with suppress(Refusal):  # it has nothing to read
                found[text] = component.features(*await encoder.classify_tokens(text, component.window, most_windows=1))

        await for_each(texts, remember, _AT_ONCE)
        vectors = np.stack([found[text] for text in texts if text in found])
        known = component.model_copy(update={"examples": vectors})
        nearest = [np.sort(known.distances(each))[1] for each in vectors]
        # Where only labels were learnt, the features tell little else.
        floor = 0 if component.tags.slots else await encoder.least_familiarity(texts)
        return known.model_copy(
            update={"most_distance": float(np.quantile(nearest, 1 - _ODD_SHARE)), "least_familiarity": floor}
        )


def _embeds(model: str) -> bool:
    checkpoint = open_checkpoint(model)
    return checkpoint.is_gguf or checkpoint.find_for_certain("modules.json") is not None

"""Teaches the generator to write some fields, by a LoRA adapter."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from importlib.util import find_spec
from pathlib import Path

from ferrule.core.errors import Refusal, StartupError, install_hint
from ferrule.core.params import LoRARequest
from ferrule.core.types import Json
from ferrule.extraction.components.generator import Generator
from ferrule.extraction.examples import Example, have_unique_quotes
from ferrule.extraction.folder import pinned
from ferrule.extraction.models.local import LocalBackend
from ferrule.extraction.schema import Schema
from ferrule.extraction.training.prompting import turn_of
from ferrule.library.runtime import Runtime
from ferrule.library.tuning.limits import Limits
from ferrule.model.opening import open_checkpoint
from ferrule.model.tensors.names import text_model_name

_PROMPT = "Extract."  # the examples teach the rest, and every token here is paid for in each step
_LONGEST_SAMPLE = 4096  # tokens; memory grows with the square of this


class AdapterTuner:
    def __init__(self, schema: Schema, runtime: Runtime, notify: Callable[[str], object]) -> None:
        self._schema, self._runtime, self._notify, self._passes = schema, runtime, notify, 0.0
        self._checkpoint = open_checkpoint(runtime.service.settings.model, runtime.service.settings.revision)

    def can_learn(self, examples: Sequence[Example]) -> bool:
        return not self._obstacle() and not any(each.document.is_long for each in examples)

    def trained(
        self, names: Sequence[str], examples: Sequence[Example], folder: Path, limits: Limits
    ) -> tuple[Generator, LoRARequest | None]:
        """There is no adapter if it was stopped before its first step."""
        if obstacle := self._obstacle():
            raise StartupError(obstacle)
        from ferrule.library.tuning.lora import Sample, train_adapter

        schema, model, backend = self._schema, self._runtime.service.model, LocalBackend(self._runtime)
        generator = Generator(
            fields=tuple(names),
            system=_PROMPT,
            may_think=False,
            is_sparse=True,
            has_unique_quotes=have_unique_quotes(schema, examples),
        )
        samples = []
        for example in examples:
            answer = turn_of(example, schema, names).answer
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
        layers = set(map(text_model_name, model.runner.abilities.adapters.shapes)) - {"lm_head"}
        self._notify(f"Training an adapter to write {', '.join(names) or 'each record'}.")
        self._passes = train_adapter(samples, pinned(self._runtime.service.settings), layers, folder, limits)
        if self._passes < 1 and not limits.stop.is_set():
            self._notify(f"There was time for only {self._passes:.0%} of the examples; raise --minutes.")
        return generator, LoRARequest(folder.name, 1, folder) if self._passes else None

    def report(self, kept: Generator | None) -> Json:
        return {"passes": round(self._passes, 2)} if kept else {}

    def _obstacle(self) -> str | None:
        if self._checkpoint.is_gguf:
            return "An adapter is not trained on GGUF; tune the original model, and use that with the file."
        if not all(map(find_spec, ("torch", "transformers", "peft"))):
            return f"Training an adapter needs PyTorch and PEFT; {install_hint('tune')}"
        return None

"""How a task's records are got from a model: what it is told and shown, and which fields it need not write."""

from __future__ import annotations

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass, field

from ferrule.admission.chat import Message
from ferrule.core.types import Json
from ferrule.tasks.calibration import Calibration
from ferrule.tasks.encoder import Encoder
from ferrule.tasks.example_choice import ExampleChooser
from ferrule.tasks.heads import Head
from ferrule.tasks.placement import Placer
from ferrule.tasks.record_schema import RecordSchema
from ferrule.tasks.tagger import Tagger


@dataclass(frozen=True, kw_only=True)
class Method:
    system: str
    examples: ExampleChooser | None = None
    may_think: bool = True
    null_bias: Mapping[str, float] = field(default_factory=dict)  # by key
    is_sparse: bool = False  # the model leaves out the fields that are empty
    has_unique_quotes: bool = False  # in each list, so that a small model cannot go round in circles
    drops_repeats: bool = False  # of one quote in several fields
    placer: Placer | None = None
    heads: Mapping[str, Head] = field(default_factory=dict)  # by field
    tagger: Tagger | None = None  # its fields replace the model's, which is asked only if others remain
    encoder: Encoder | None = None  # of the placer, the heads and the tagger
    calibration: Calibration | None = None

    def messages(self, text: str) -> list[Message]:
        messages: list[Message] = [{"role": "system", "content": self.system}]
        for turn in self.examples.choose(text) if self.examples else ():
            messages += [{"role": "user", "content": turn.text}, {"role": "assistant", "content": turn.answer}]
        return [*messages, {"role": "user", "content": text}]

    async def from_embeddings(self, text: str, schema: RecordSchema) -> tuple[Json, dict[str, float]]:
        """The values that need no generation, and the probability of each field that is settled so, even as empty."""
        values, probs = Json(), dict[str, float]()
        if self.tagger and self.encoder:
            words = await self.encoder.embed_words(text)
            values, probs = await asyncio.to_thread(self.tagger.tag, text, words, schema)
        if self.heads and self.encoder:
            (vector,) = await self.encoder.embed([text])
            for name, head in self.heads.items():
                values[name], probs[name] = head.choose(vector)
        return values, probs

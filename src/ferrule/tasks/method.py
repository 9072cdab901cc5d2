"""How a task's records are got from a model: what it is told and shown, and which fields it need not write."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from ferrule.admission.chat import Message
from ferrule.tasks.calibration import Calibration
from ferrule.tasks.encoder import Encoder
from ferrule.tasks.example_choice import ExampleChooser
from ferrule.tasks.heads import Head


@dataclass(frozen=True, kw_only=True)
class Method:
    system: str
    examples: ExampleChooser | None = None
    may_think: bool = True
    null_bias: float = 0
    is_sparse: bool = False  # the model leaves out the fields that are empty
    has_unique_quotes: bool = False  # in each list, so that a small model cannot go round in circles
    drops_repeats: bool = False  # of one quote in several fields
    heads: Mapping[str, Head] = field(default_factory=dict)  # by field
    encoder: Encoder | None = None  # for the heads
    calibration: Calibration | None = None

    def messages(self, text: str) -> list[Message]:
        messages: list[Message] = [{"role": "system", "content": self.system}]
        for turn in self.examples.choose(text) if self.examples else ():
            messages += [{"role": "user", "content": turn.text}, {"role": "assistant", "content": turn.answer}]
        return [*messages, {"role": "user", "content": text}]

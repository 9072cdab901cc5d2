"""Ollama's `options`, as sampling fields."""

from __future__ import annotations

from pydantic import SkipValidation

from ferrule.admission.unsupported import refuse_unsupported
from ferrule.core.errors import Refusal, in_callers_words
from ferrule.core.params import SamplingParams, with_fields
from ferrule.server.body import Body, Sent, without_nulls

_SAME_NAMES = ("seed", "temperature", "top_k", "top_p", "min_p", "presence_penalty", "frequency_penalty", "stop")
_RENAMED = {name: name for name in _SAME_NAMES} | {"repetition_penalty": "repeat_penalty", "max_tokens": "num_predict"}
_USUAL_PENALTY_WINDOW = 64
SPELLING = {ours: f"options.{theirs}" for ours, theirs in _RENAMED.items()}
# Each with the values that ask for nothing.
_UNSUPPORTED: dict[str, tuple[object, ...]] = {
    "mirostat": (0,),
    "tfs_z": (1,),
    "typical_p": (1,),
    **dict.fromkeys(["logits_all", "vocab_only", "embedding_only"], (False,)),
}


class LoadOptions(Body):
    """The rest of them say how Ollama should load a model, which the launch has settled."""

    num_ctx: int | None = None

    def check_context(self, context: int) -> None:
        if self.num_ctx and self.num_ctx > context:
            advice = "leave it out, or raise --max-model-len if the model allows"
            raise Refusal("options.num_ctx", f"is {self.num_ctx}, but this server's context is {context}; {advice}")

    def report_rest(self, sent: Sent) -> None:
        sent.rest |= {f"options.{name}": value for name, value in self.sent.rest.items()}


class SamplingOptions(LoadOptions):
    """`SamplingParams` checks the ranges."""

    num_predict: int | None = None
    repeat_last_n: int | None = None
    repeat_penalty: SkipValidation[float | None] = None
    seed: SkipValidation[int | None] = None
    temperature: SkipValidation[float | None] = None
    top_k: SkipValidation[int | None] = None
    top_p: SkipValidation[float | None] = None
    min_p: SkipValidation[float | None] = None
    presence_penalty: SkipValidation[float | None] = None
    frequency_penalty: SkipValidation[float | None] = None
    stop: SkipValidation[list[str] | None] = None

    @property
    def penalty_window(self) -> int | None:
        window = _USUAL_PENALTY_WINDOW if self.repeat_last_n is None else self.repeat_last_n
        return window if window > 0 else None

    def applied_to(self, params: SamplingParams, context: int) -> SamplingParams:
        self.check_context(context)
        with in_callers_words({name: f"options.{name}" for name in _UNSUPPORTED}):
            refuse_unsupported(self.sent.take(_UNSUPPORTED), _UNSUPPORTED)
        fields = without_nulls({ours: getattr(self, theirs) for ours, theirs in _RENAMED.items()})
        if fields.get("max_tokens", 1) <= 0:  # Ollama's ways to say that there is no limit
            del fields["max_tokens"]
        if self.repeat_last_n == 0:
            fields |= {"repetition_penalty": 1.0, "presence_penalty": 0.0, "frequency_penalty": 0.0}
        with in_callers_words(SPELLING):
            return with_fields(params, **fields)

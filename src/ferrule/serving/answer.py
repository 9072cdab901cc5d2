"""One choice as a caller sees it, or the part of it that one update adds."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from ferrule.core.output import Finish, Origin, Output, Score
from ferrule.core.types import Floats, Json
from ferrule.model.parser import Parts


@dataclass(kw_only=True)
class Answer:
    index: int  # counted through all of a job's prompts
    prompt_index: int
    tokens: list[int] = field(default_factory=list)
    origins: list[Origin] = field(default_factory=list)
    probs: list[float] = field(default_factory=list)
    text: str = ""  # as the model wrote it
    parts: Parts = field(default_factory=Parts)
    scores: list[Score] = field(default_factory=list)
    prompt_scores: list[Score] = field(default_factory=list)
    pooled: Floats | None = None
    cached_tokens: int = 0
    finish: Finish | None = None
    # On the monotonic clock.
    started: float | None = None
    first_token: float | None = None
    last_token: float | None = None

    @classmethod
    def of(cls, whole: Answer, output: Output, parts: Parts) -> Answer:
        return cls(
            index=whole.index,
            prompt_index=whole.prompt_index,
            tokens=list(output.tokens),
            origins=list(output.origins),
            probs=list(output.probs),
            text=output.text,
            parts=parts,
            scores=list(output.scores),
            prompt_scores=list(output.prompt_scores),
            pooled=output.pooled,
            cached_tokens=output.cached_tokens,
            finish=output.finish,
            started=output.started,
            last_token=output.time if output.tokens else None,
        )

    @property
    def closed_early(self) -> bool:
        return self.finish is not None and self.finish.filled is not None

    def closing_marks(self) -> Json:
        return {"closed_early": True, "filled": self.finish.filled} if self.finish and self.closed_early else {}

    def token_probs(self, pieces: Sequence[bytes]) -> list[tuple[int, float]]:
        """Each token's length in bytes, and its probability among the tokens that were allowed."""
        return [(len(pieces[token]), prob) for token, prob in zip(self.tokens, self.probs, strict=True)]

    def extend(self, update: Answer) -> None:
        self.tokens += update.tokens
        self.origins += update.origins
        self.probs += update.probs
        self.text += update.text
        self.parts.extend(update.parts)
        self.scores += update.scores
        self.prompt_scores += update.prompt_scores
        self.pooled = update.pooled
        self.cached_tokens, self.finish, self.started = update.cached_tokens, update.finish, update.started
        self.first_token = self.first_token or update.last_token
        self.last_token = update.last_token or self.last_token

    def phases(self, arrived: float) -> dict[str, float]:
        """Seconds in each phase that was reached."""
        if self.started is None:
            return {}
        if self.first_token is None or self.last_token is None:
            return {"queue": self.started - arrived}
        prefill, decode = self.first_token - self.started, self.last_token - self.first_token
        return {"queue": self.started - arrived, "prefill": prefill, "decode": decode}

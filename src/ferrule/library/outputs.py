"""What the Python API returns, in the shapes that vLLM's users know."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from ferrule.core.types import Floats, Json
from ferrule.model.vocabulary import Vocabulary
from ferrule.serving.answer import Answer
from ferrule.serving.job import Job
from ferrule.serving.reports import Logprob, finish_reason, joined_transcript, logprob_table, prompt_ids, tool_call


@dataclass(frozen=True, kw_only=True)
class CompletionOutput:
    """One choice. Each entry of `logprobs` holds the token that was written, then the likeliest ones."""

    index: int
    text: str
    reasoning: str | None
    tool_calls: list[Json]
    token_ids: list[int]
    finish_reason: str | None  # None only within a stream
    stop_reason: int | str | None
    closed_early: bool
    filled: list[str]
    logprobs: list[dict[int, Logprob]] | None
    cumulative_logprob: float | None


@dataclass(frozen=True, kw_only=True)
class RequestOutput:
    request_id: str
    prompt: str
    prompt_token_ids: list[int]
    prompt_logprobs: list[dict[int, Logprob] | None] | None
    outputs: list[CompletionOutput]
    num_cached_tokens: int
    narrowed: list[Json] = field(default_factory=list)
    warnings: list[Json] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True, eq=False)
class PoolingOutput:
    """One array, and the names that vLLM's `embed`, `classify` and `score` give it."""

    data: Floats

    @property
    def embedding(self) -> list[float]:
        values: list[float] = self.data.tolist()
        return values

    probs = embedding

    @property
    def score(self) -> float:
        return float(self.data.item())


@dataclass(frozen=True, kw_only=True, eq=False)
class PoolingRequestOutput:
    request_id: str
    prompt_token_ids: list[int]
    outputs: PoolingOutput


def pooling_outputs(job: Job) -> list[PoolingRequestOutput]:
    return [
        PoolingRequestOutput(
            request_id=f"{job.id}-{index}" if len(job.answers) > 1 else job.id,
            prompt_token_ids=prompt_ids(job, index),
            outputs=PoolingOutput(data=answer.pooled),
        )
        for index, answer in enumerate(job.answers)
        if answer.pooled is not None
    ]


def request_output(job: Job, vocabulary: Vocabulary) -> RequestOutput:
    """For a finished job with one prompt, or with the windows of one recording."""
    request_input, request = job.inputs[0], job.requests[0]
    outputs = [completion_output(job, answer, vocabulary) for answer in job.answers]
    scored_prompt = [None, *(logprob_table(score, vocabulary) for score in job.answers[0].prompt_scores)]
    return RequestOutput(
        request_id=job.id,
        prompt=request_input.prompt if isinstance(request_input.prompt, str) else vocabulary.decode(prompt_ids(job, 0)),
        prompt_token_ids=prompt_ids(job, 0),
        prompt_logprobs=None if request.sampling.prompt_logprobs is None else scored_prompt,
        outputs=outputs if len(job.requests) == 1 else [_joined(outputs, joined_transcript(job.answers))],
        num_cached_tokens=job.cached_tokens,
        **job.schema_notes(),
    )


def _joined(windows: list[CompletionOutput], text: str) -> CompletionOutput:
    last = next((each for each in windows if each.finish_reason != "stop"), windows[-1])
    whole = replace(last, index=0, text=text, token_ids=[token for each in windows for token in each.token_ids])
    if last.logprobs is None:
        return whole
    logprobs = [table for each in windows for table in each.logprobs or ()]
    return replace(whole, logprobs=logprobs, cumulative_logprob=sum(each.cumulative_logprob or 0 for each in windows))


def completion_output(job: Job, answer: Answer, vocabulary: Vocabulary) -> CompletionOutput:
    """For a whole answer, or an update."""
    finish, scored = answer.finish, bool(job.requests) and job.requests[0].sampling.logprobs is not None
    return CompletionOutput(
        index=answer.index,
        text=answer.parts.content,
        reasoning=answer.parts.reasoning or None,
        tool_calls=[tool_call(call) for call in answer.parts.calls],
        closed_early=answer.closed_early,
        filled=list(finish.filled or ()) if finish else [],
        token_ids=answer.tokens,
        finish_reason=finish_reason(job, answer),
        stop_reason=finish.matched if finish else None,
        logprobs=[logprob_table(score, vocabulary) for score in answer.scores] if scored else None,
        cumulative_logprob=sum(score.logprob for score in answer.scores) if scored else None,
    )

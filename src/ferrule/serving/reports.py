"""What the Python API returns, in the shapes that vLLM's users know."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace

from ferrule.core.request import Floats, Json, Score
from ferrule.model.parser import Call
from ferrule.model.vocabulary import Vocabulary
from ferrule.serving.answer import Answer
from ferrule.serving.job import Job


@dataclass(frozen=True, kw_only=True)
class Logprob:
    logprob: float
    rank: int
    decoded_token: str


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
    narrowed: list[Json]


@dataclass(frozen=True, kw_only=True, eq=False)
class PoolingOutput:
    """One array, and the names that vLLM's `embed`, `classify` and `score` give it."""

    data: Floats

    @property
    def embedding(self) -> list[float]:
        return list(map(float, self.data))

    probs = embedding

    @property
    def score(self) -> float:
        return float(self.data.item())


@dataclass(frozen=True, kw_only=True, eq=False)
class PoolingRequestOutput:
    request_id: str
    prompt_token_ids: list[int]
    outputs: PoolingOutput


def pooling_output(job: Job) -> PoolingRequestOutput:
    assert job.answers[0].pooled is not None
    outputs = PoolingOutput(data=job.answers[0].pooled)
    return PoolingRequestOutput(request_id=job.id, prompt_token_ids=prompt_ids(job, 0), outputs=outputs)


def prompt_ids(job: Job, index: int) -> list[int]:
    """A prompt of embeddings has none."""
    return list(job.requests[index].prompt) if job.drafts[index].embeddings is None else []


def joined_transcript(windows: Iterable[Answer]) -> str:
    return " ".join(answer.text for answer in windows if answer.text)


def logprob_table(score: Score, vocabulary: Vocabulary) -> dict[int, Logprob]:
    ranked = {score.token: (score.logprob, score.rank)}
    for rank, (token, logprob) in enumerate(zip(score.top_tokens.tolist(), score.top_logprobs.tolist(), strict=True)):
        ranked.setdefault(token, (logprob, rank + 1))
    return {
        token: Logprob(logprob=logprob, rank=rank, decoded_token=vocabulary.token_text(token))
        for token, (logprob, rank) in ranked.items()
    }


def tool_call(call: Call) -> Json:
    return {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}


def meta_info(job: Job, answer: Answer, discreet: bool = False) -> Json:
    """SGLang's account of one choice. A discreet one holds none of the caller's content."""
    finish = _finish_reason(job, answer, discreet)
    meta: Json = {
        "id": (job.drafts[answer.prompt_index].id if job.drafts else None) or job.id,
        "finish_reason": finish,
        "prompt_tokens": job.requests[answer.prompt_index].input_length if job.requests else 0,
        "completion_tokens": len(answer.tokens),
        "cached_tokens": answer.cached_tokens,
        "weight_version": "default",
    }
    if finish:
        meta["e2e_latency"] = job.seconds
    if discreet:
        return meta | ({"closed_early": True} if answer.closed_early else {})
    narrowed = job.contracts[answer.prompt_index].narrowed if job.contracts and finish else None
    return meta | answer.closing_marks() | ({"narrowed": narrowed} if narrowed else {})


def _finish_reason(job: Job, answer: Answer, discreet: bool) -> Json | None:
    finish = answer.finish
    if finish and finish.reason == "stop":
        ended_by = finish.eos if finish.matched is None else finish.matched
        return {"type": "stop", "matched": None if discreet and isinstance(ended_by, str) else ended_by}
    if finish and finish.reason == "length":
        return {"type": "length", "length": len(answer.tokens)}
    if finish and finish.reason == "abort":
        return {"type": "abort", "message": f"Aborted: {job.abort_cause}.", "status_code": None, "err_type": None}
    if not job.error:
        return None
    message = f"{job.error.param}: {job.error.summary}" if discreet else str(job.error)
    return {"type": "abort", "message": message, "status_code": job.error.status, "err_type": job.error.kind}


def request_output(job: Job, vocabulary: Vocabulary) -> RequestOutput:
    """For a finished job with one prompt, or with the windows of one recording."""
    draft, request = job.drafts[0], job.requests[0]
    outputs = [completion_output(job, answer, vocabulary) for answer in job.answers]
    scored_prompt = [None, *(logprob_table(score, vocabulary) for score in job.answers[0].prompt_scores)]
    return RequestOutput(
        request_id=job.id,
        prompt=draft.prompt if isinstance(draft.prompt, str) else vocabulary.decode(prompt_ids(job, 0)),
        prompt_token_ids=prompt_ids(job, 0),
        prompt_logprobs=None if request.sampling.prompt_logprobs is None else scored_prompt,
        outputs=outputs if len(job.requests) == 1 else [_joined(outputs, joined_transcript(job.answers))],
        num_cached_tokens=job.cached_tokens,
        narrowed=job.narrowed,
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
        finish_reason=job.finish_reason(answer),
        stop_reason=finish.matched if finish else None,
        logprobs=[logprob_table(score, vocabulary) for score in answer.scores] if scored else None,
        cumulative_logprob=sum(score.logprob for score in answer.scores) if scored else None,
    )

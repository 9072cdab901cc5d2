"""Accounts of an answer that several doors share."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from ferrule.core.output import Score
from ferrule.core.types import Json
from ferrule.model.parser import Call
from ferrule.model.vocabulary import Vocabulary
from ferrule.serving.answer import Answer
from ferrule.serving.job import Job


@dataclass(frozen=True, kw_only=True)
class Logprob:
    logprob: float
    rank: int
    decoded_token: str


def prompt_ids(job: Job, index: int) -> list[int]:
    """A prompt of embeddings has none."""
    return list(job.requests[index].prompt) if job.inputs[index].embeddings is None else []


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


def logprob_entry(score: Score, vocabulary: Vocabulary, name_of: Callable[[int], str]) -> Json:
    """A token and its alternatives, in the shape that OpenAI's chat and Ollama share."""

    def entry(token: int, logprob: float) -> Json:
        return {"token": name_of(token), "logprob": logprob, "bytes": list(vocabulary.pieces[token])}

    top = map(entry, score.top_tokens.tolist(), score.top_logprobs.tolist())
    return entry(score.token, score.logprob) | {"top_logprobs": list(top)}


def finish_reason(job: Job, answer: Answer) -> str | None:
    """For a whole answer or an update, in the words that OpenAI, vLLM and traces share."""
    called = job.answers[answer.index].parts.calls and not job.contracts[answer.prompt_index].named_tool
    reason = answer.finish.reason if answer.finish else None
    return "tool_calls" if called and reason == "stop" else reason


def reasoning_tokens(job: Job, vocabulary: Vocabulary) -> int:
    """Those of each answer, up to the end of its thought's text."""
    count = 0
    for answer in job.answers:
        if thought := answer.parts.reasoning:
            end = len(answer.text[: answer.text.find(thought) + len(thought)].encode())
            ends = itertools.accumulate(len(vocabulary.pieces[token]) for token in answer.tokens)
            count += sum(each <= end for each in ends)
    return count


def tool_call(call: Call) -> Json:
    if call.is_custom:
        return {"id": call.id, "type": "custom", "custom": {"name": call.name, "input": call.custom_input}}
    return {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}


def meta_info(job: Job, answer: Answer, discreet: bool = False) -> Json:
    """SGLang's account of one choice. A discreet one holds none of the caller's content."""
    finish = _finish_info(job, answer, discreet)
    meta: Json = {
        "id": (job.inputs[answer.prompt_index].id if job.inputs else None) or job.id,
        "finish_reason": finish,
        "prompt_tokens": job.requests[answer.prompt_index].input_length if job.requests else job.prompt_tokens,
        "completion_tokens": len(answer.tokens),
        "cached_tokens": answer.cached_tokens,
        "weight_version": "default",
    }
    if finish:
        meta["e2e_latency"] = job.seconds
    if discreet:
        return meta | ({"closed_early": True} if answer.closed_early else {})
    return meta | answer.closing_marks() | (job.schema_notes(answer.prompt_index) if finish else {})


def _finish_info(job: Job, answer: Answer, discreet: bool) -> Json | None:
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

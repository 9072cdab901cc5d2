"""Decides which records a job leaves, and hands them to the targets."""

from __future__ import annotations

import logging
import os
import time
from collections.abc import Mapping
from functools import cache
from typing import Annotated, cast

from pydantic import Field

from ferrule.core.errors import Refusal, StartupError, brief
from ferrule.core.params import Checked, Listed
from ferrule.core.settings import MAX_LOG_LEVEL, LogFormat, Settings
from ferrule.core.types import Json
from ferrule.model.vocabulary import Vocabulary
from ferrule.serving.job import Job, Observer
from ferrule.serving.observe import log_records
from ferrule.serving.observe.log_targets import Target, open_target, write_line

logger = logging.getLogger("ferrule")

_ROUTING_HEADERS = ("x-smg-routing-key", "x-sgl-routing-key")
_SECRET_HEADERS = {"authorization", "proxy-authorization", "cookie", "x-api-key", "api-key"}
_BYTES_PER_TOKEN = 64
_BYTES_PER_SCORE = 600


class LogSettings(Checked):
    """What can be changed while the server runs. The launch gives each its first value."""

    log_requests: bool = Settings.log_requests
    log_requests_level: Annotated[int, Field(ge=0, le=MAX_LOG_LEVEL)] = Settings.log_requests_level
    log_requests_format: LogFormat = cast(LogFormat, Settings.log_requests_format)
    log_requests_target: Annotated[list[str], Field(min_length=1), Listed] = Field(list(Settings.log_requests_target))


def _variable(name: str) -> str:
    return os.environ.get(f"FERRULE_{name}") or os.environ.get(f"SGLANG_{name}") or ""


class RequestLog(Observer):
    def __init__(self, settings: Settings, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        try:
            self.settings = LogSettings(**{name: getattr(settings, name) for name in LogSettings.model_fields})
        except Refusal as refusal:
            raise StartupError(f"--{str(refusal.param).replace('_', '-')} {refusal.reason}.") from None
        try:
            self._least_seconds = float(_variable("LOG_REQUEST_EXCEEDED_MS") or -1) / 1000
        except ValueError:
            raise StartupError("The variable FERRULE_ or SGLANG_LOG_REQUEST_EXCEEDED_MS should be a number.") from None
        self._disabled = _variable("DISABLE_REQUEST_LOGGING").lower() in ("1", "true", "yes", "y", "on")
        listed = (name.strip().lower() for name in _variable("LOG_REQUEST_HEADERS").split(","))
        self._headers = [name for name in (*_ROUTING_HEADERS, *listed) if name and name not in _SECRET_HEADERS]
        self._targets = {
            name: open_target(name, settings.data_parallel_rank)
            for name in dict.fromkeys(self.settings.log_requests_target)
        }
        self._notices = Target(logger.info)

    @property
    def dropped(self) -> int:
        return sum(target.dropped for target in (*self._targets.values(), self._notices))

    def notify_on_stderr(self) -> None:
        """A server writes its notices itself. A library leaves them to `logging`."""
        self._notices.close()
        self._notices = Target(lambda text: write_line(2, f"[{time.strftime('%Y-%m-%d %H:%M:%S')}] {text}"))

    def configure(self, changes: Json) -> None:
        settings = LogSettings(**self.settings.model_dump() | changes)
        if unknown := [name for name in settings.log_requests_target if name not in self._targets]:
            raise Refusal(
                "log_requests_target", f"can only choose among the targets given at launch, not {brief(unknown[0])}"
            )
        self.settings = settings

    def arrived(self, job: Job) -> None:
        if job.caller.route.startswith(("/v1/", "/api/")) and self.settings.log_requests_level >= 2:
            self._log("request.received.openai", log_records.openai_record, job, job.created)

    def admitted(self, job: Job) -> None:
        self._log("request.received", log_records.received_record, job, job.created)

    def finished(self, job: Job) -> None:
        if job.seconds >= self._least_seconds:
            self._log("request.finished", log_records.finished_record, job, time.time())
        if notice := _notice(job):
            self._notices.put(lambda: notice)

    def close(self) -> None:
        for target in (*self._targets.values(), self._notices):
            target.close()

    def _log(self, event: str, record: log_records.Record, job: Job, when: float) -> None:
        settings = self.settings
        if self._disabled or not settings.log_requests:
            return
        level, headers = settings.log_requests_level, self._allowed(job.caller.headers)

        @cache
        def line() -> str:
            fields, style = record(job, level, self._vocabulary), settings.log_requests_format
            return log_records.line(event, when, fields, headers, level, style, log_records.input_class(job))

        scores = sum(len(answer.scores) + len(answer.prompt_scores) for answer in job.answers)
        size = (
            job.caller.size + (job.prompt_tokens + job.completion_tokens) * _BYTES_PER_TOKEN + scores * _BYTES_PER_SCORE
        )
        size += sum(answer.pooled.nbytes for answer in job.answers if answer.pooled is not None)
        size += sum(request.embeddings.vectors.nbytes for request in job.requests if request.embeddings)
        for name in dict.fromkeys(settings.log_requests_target):
            self._targets[name].put(line, size)

    def _allowed(self, headers: Mapping[str, str]) -> Json:
        return {name: headers[name] for name in self._headers if name in headers}


def _notice(job: Job) -> str | None:
    """One line, without content, for a job that did not end as its caller hoped."""
    if job.aborted:
        what, field, reason = "Aborted", None, str(job.abort_cause)
    elif job.error:
        what, field, reason = "Failed" if job.error.status == 500 else "Refused", job.error.param, job.error.summary
    elif job.closed_early:
        what, field, reason = "Closed early", "max_tokens", "the answer did not fit"
    else:
        return None
    return (
        f"{what}: rid={job.id!r} field={field!r} reason={reason!r} "
        f"prompt_tokens={job.prompt_tokens} completion_tokens={job.completion_tokens}"
    )

"""POST /v1/audio/transcriptions"""

from __future__ import annotations

import math
from collections.abc import AsyncIterator
from typing import Annotated, ClassVar, Literal

from pydantic import SkipValidation
from starlette.requests import Request
from starlette.responses import PlainTextResponse

from ferrule.admission.request_input import Options, RequestInput
from ferrule.core.errors import Refusal
from ferrule.core.params import SamplingParams, with_fields
from ferrule.core.types import Json
from ferrule.server.body import Flat
from ferrule.server.dialects.openai.dialect import OPENAI
from ferrule.server.exchange import Exchange, ExchangeBody
from ferrule.server.forms import is_form, parse_form
from ferrule.server.wire import read_bytes
from ferrule.serving.reports import joined_transcript

_SAMPLING = ["temperature", "top_p", "top_k", "min_p", "seed", "max_tokens", "repetition_penalty"]
_SAMPLING += ["presence_penalty", "frequency_penalty"]
_OPTIONS = ["priority", "cache_salt", "data_parallel_rank", "lora_path"]
_TEXTS = ("model", "language", "prompt", "response_format", "cache_salt", "request_id", "rid")  # the rest are JSON
_UNSUPPORTED = ("timestamp_granularities", "include", "to_language", "known_speaker_names", "known_speaker_references")


class TranscriptionsBody(ExchangeBody):
    media_type: ClassVar[str] = "multipart/form-data"

    file: SkipValidation[bytes | None] = None  # `read_body` keeps it apart
    response_format: Literal["json", "text", "verbose_json", ""] = "json"
    language: str = ""
    prompt: str = ""
    chunking_strategy: Literal["auto"] = "auto"
    params: Annotated[SamplingParams, Flat(only=_SAMPLING)]
    options: Annotated[Options, Flat(only=_OPTIONS)]


class Transcriptions(Exchange[TranscriptionsBody]):
    dialect = OPENAI
    body_type = TranscriptionsBody
    id_prefix = "transcribe-"

    _recording: bytes | None = None

    async def read_body(self, request: Request) -> Json:
        """The form's fields. The recording stays out of them, and so out of the log."""
        raw = await read_bytes(request)
        if not self.service.model.runner.abilities.speech:
            raise Refusal("model", "does not transcribe; serve a model such as openai/whisper-small")
        if not is_form(request):
            raise Refusal(None, "The body should be multipart/form-data, with the recording as file.")
        content, files = await parse_form(request, raw, _TEXTS, 1)
        self._recording = files[0][1] if files else None
        return content

    def inputs(self, body: TranscriptionsBody) -> list[RequestInput]:
        if self._recording is None:
            raise Refusal("file", "is required, as an uploaded file")
        for name, value in body.sent.take(_UNSUPPORTED).items():
            if value:
                raise Refusal(name, "is not supported")
        if any("chunking_strategy[" in name for name in body.sent.rest):
            raise Refusal("chunking_strategy", "can only be auto")
        request_input = RequestInput(
            media={"audio": self._recording},
            language=body.language or None,
            speech_context=body.prompt,
            params=with_fields(body.params, temperature=body.params.temperature or 0),
            options=body.options,
            spelling=body.sent.spelling | {"multi_modal_data": "file"},
        )
        self._recording = None
        return [request_input]

    def whole(self) -> object:
        text = joined_transcript(self.job.answers)
        if self.body.response_format == "text":
            return PlainTextResponse(text + "\n")
        seconds = sum(request_input.window.seconds for request_input in self.job.inputs if request_input.window)
        reply: Json = {"text": text, "usage": {"type": "duration", "seconds": math.ceil(seconds)}} | self._cut_marks()
        if self.body.response_format == "verbose_json":
            reply |= {"task": "transcribe", "language": self._language(), "duration": seconds}
        return reply

    async def events(self) -> AsyncIterator[Json]:
        """The windows are transcribed together, and sent in order."""
        sent = ""
        async for _ in self.job.updates():
            answers = self.job.answers
            unfinished = next((answer.index for answer in answers if not answer.finish), len(answers))
            if delta := joined_transcript(answers[: unfinished + 1])[len(sent) :]:
                sent += delta
                yield {"type": "transcript.text.delta", "delta": delta}
        yield {"type": "transcript.text.done", "text": sent} | self._cut_marks()

    def _cut_marks(self) -> Json:
        reasons = {answer.finish.reason for answer in self.job.answers if answer.finish} - {"stop"}
        return {"finish_reason": min(reasons)} if reasons else {}

    def _language(self) -> str:
        speech = self.service.model.runner.abilities.speech
        opening = [*self.job.requests[0].prompt, *self.job.answers[0].tokens[:1]] if self.job.requests else []
        return next((code for code, token in speech.languages.items() if token in opening), "en") if speech else ""

"""The two prompts of an encoder-decoder."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ferrule.admission.media.fetch import BadMedium
from ferrule.admission.media.items import read_items
from ferrule.admission.request_input import Options, RequestInput
from ferrule.admission.tokens import tokenize, truncated
from ferrule.core.errors import Refusal, brief, in_callers_words, too_long
from ferrule.core.request import EncoderInput
from ferrule.model.abilities import Encoder, SpeechInput
from ferrule.model.vocabulary import Vocabulary


class EncoderRules:
    def __init__(self, encoder: Encoder, vocabulary: Vocabulary, context: int) -> None:
        self._encoder, self._vocabulary, self._context = encoder, vocabulary, context

    def windows(self, request_input: RequestInput) -> list[RequestInput]:
        """An input for each window of its recording."""
        from ferrule.admission.media.audio import windows_of

        assert self._encoder.speech
        items = read_items(request_input.media, request_input.media_ids, "audio")
        if len(items) != 1:
            raise Refusal("prompt", "needs one recording, since this model transcribes; see /v1/audio/transcriptions")
        try:
            windows = windows_of(items[0].data, self._encoder.speech, self._encoder.context_length)
        except BadMedium as error:
            raise Refusal("multi_modal_data", str(error)) from None
        if len(windows) > 1 and (request_input.is_constrained or request_input.params.n > 1):
            raise Refusal("multi_modal_data", "is longer than one window, so it takes no constraint and no n above 1")
        return [replace(request_input, media=None, media_ids=None, window=window) for window in windows]

    def text_source(self, tokens: list[int], options: Options) -> EncoderInput:
        longest = self._encoder.context_length
        tokens = truncated(tokens, options, longest, longest)
        if not tokens:
            raise Refusal("prompt", "is empty")
        if len(tokens) > longest:
            raise too_long("prompt", f"has {len(tokens)} tokens", longest, " for the encoder")
        values = np.array(tokens, np.int64)
        return EncoderInput(values, len(tokens), hashlib.sha256(b"tokens:" + values.tobytes()).digest())

    def decoder_prompt(self, request_input: RequestInput) -> list[int]:
        start, speech = self._encoder.decoder_start, self._encoder.speech
        given: str | Sequence[int] | None = request_input.options.decoder_prompt
        if speech and request_input.prompt:  # its encoder reads no text
            if given is not None:
                raise Refusal("prompt", "cannot be read by an encoder that hears; put the text in decoder_prompt")
            given = request_input.prompt
        with in_callers_words({"prompt": "decoder_prompt"}):
            tokens = tokenize([] if given is None else given, False, self._vocabulary, self._context)
        tokens = tokens if start in (tokens if speech else tokens[:1]) else [start, *tokens]
        if speech:
            tokens = self._speech_context(request_input.speech_context, speech) + _with_task(
                tokens, request_input.language, speech
            )
        if len(tokens) >= self._context:
            raise too_long("decoder_prompt", f"has {len(tokens)} tokens", self._context, ", the answer included")
        return tokens

    def _speech_context(self, text: str, speech: SpeechInput) -> list[int]:
        if not text.strip():
            return []
        tokens = tokenize(f" {text.strip()}", False, self._vocabulary, self._context)
        if speech.before_context is None or len(tokens) >= self._context // 2:
            most = 0 if speech.before_context is None else self._context // 2 - 1
            raise Refusal("prompt", f"has {len(tokens)} tokens, but this model takes {most} before a recording")
        return [speech.before_context, *tokens]


def _with_task(tokens: list[int], language: str | None, speech: SpeechInput) -> list[int]:
    """Completes the opening. If it stops before the language, the model will name that."""
    if language is not None:
        code = language.lower().replace("_", "-").partition("-")[0]
        if code not in (speech.languages or ["en"]):
            raise Refusal(
                "language", f"should be one that this model knows, as a code like en, but is {brief(language)}"
            )
        tokens = [*tokens, speech.languages[code]] if speech.languages else tokens
    if tokens[-1] in speech.languages.values() or (len(tokens) == 1 and not speech.languages):
        return [*tokens, *speech.after_language]
    return tokens

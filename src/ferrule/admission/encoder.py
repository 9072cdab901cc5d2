"""The two prompts of an encoder-decoder."""

from __future__ import annotations

import hashlib
from dataclasses import replace

import numpy as np

from ferrule.admission.draft import Draft, Options
from ferrule.admission.media.fetch import BadMedium
from ferrule.admission.media.items import read_items
from ferrule.admission.prompt import tokenize, truncated
from ferrule.core.errors import Refusal, brief
from ferrule.core.request import Source
from ferrule.model.abilities import Encoder, Hearing
from ferrule.model.vocabulary import Vocabulary


class EncoderRules:
    def __init__(self, encoder: Encoder, vocabulary: Vocabulary, context: int) -> None:
        self._encoder, self._vocabulary, self._context = encoder, vocabulary, context

    def windows(self, draft: Draft) -> list[Draft]:
        """A draft for each window of its recording."""
        from ferrule.admission.media.audio import windows_of

        assert self._encoder.hearing
        items = read_items(draft.media, draft.media_ids, "audio")
        if len(items) != 1:
            raise Refusal("prompt", "needs one recording, since this model transcribes; see /v1/audio/transcriptions")
        try:
            windows = windows_of(items[0].data, self._encoder.hearing, self._encoder.context_length)
        except BadMedium as error:
            raise Refusal("multi_modal_data", str(error)) from None
        if len(windows) > 1 and (draft.looks_constrained or draft.choices > 1):
            raise Refusal("multi_modal_data", "is longer than one window, so it takes no constraint and no n above 1")
        return [replace(draft, media=None, media_ids=None, window=window) for window in windows]

    def text_source(self, tokens: list[int], options: Options) -> Source:
        longest = self._encoder.context_length
        tokens = truncated(tokens, options, longest, longest)
        if not tokens:
            raise Refusal("prompt", "is empty")
        if len(tokens) > longest:
            raise Refusal("prompt", f"has {len(tokens)} tokens, but the encoder's maximum context length is {longest}")
        values = np.array(tokens, np.int64)
        return Source(values, len(tokens), hashlib.sha256(b"tokens:" + values.tobytes()).digest())

    def decoder_prompt(self, draft: Draft, options: Options) -> list[int]:
        start, hearing, given = self._encoder.decoder_start, self._encoder.hearing, options.decoder_prompt
        if hearing and draft.prompt:  # its encoder reads no text
            if given is not None:
                raise Refusal("prompt", "cannot be read by an encoder that hears; put the text in decoder_prompt")
            given = draft.prompt
        with Draft(spelling={"prompt": "decoder_prompt"}).in_callers_words():
            tokens = tokenize([] if given is None else given, False, self._vocabulary, self._context)
        tokens = tokens if start in (tokens if hearing else tokens[:1]) else [start, *tokens]
        if hearing:
            tokens = self._speech_context(draft.speech_context, hearing) + _with_task(tokens, draft.language, hearing)
        if len(tokens) >= self._context:
            raise Refusal(
                "decoder_prompt",
                f"has {len(tokens)} tokens, but the maximum context length is {self._context}, the answer included",
            )
        return tokens

    def _speech_context(self, text: str, hearing: Hearing) -> list[int]:
        if not text.strip():
            return []
        tokens = tokenize(f" {text.strip()}", False, self._vocabulary, self._context)
        if hearing.before_context is None or len(tokens) >= self._context // 2:
            most = 0 if hearing.before_context is None else self._context // 2 - 1
            raise Refusal("prompt", f"has {len(tokens)} tokens, but this model takes {most} before a recording")
        return [hearing.before_context, *tokens]


def _with_task(tokens: list[int], language: str | None, hearing: Hearing) -> list[int]:
    """Completes the opening. If it stops before the language, the model will name that."""
    if language is not None:
        code = language.lower().replace("_", "-").partition("-")[0]
        if code not in (hearing.languages or ["en"]):
            raise Refusal(
                "language", f"should be one that this model knows, as a code like en, but is {brief(language)}"
            )
        tokens = [*tokens, hearing.languages[code]] if hearing.languages else tokens
    if tokens[-1] in hearing.languages.values() or (len(tokens) == 1 and not hearing.languages):
        return [*tokens, *hearing.after_language]
    return tokens

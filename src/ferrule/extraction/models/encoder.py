"""A small model that turns texts into vectors, or scores their tokens, beside the one that generates."""

from __future__ import annotations

import asyncio
import re
import threading
import weakref
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import Protocol

import numpy as np
from cachetools import LRUCache

from ferrule.admission.request_input import PoolingOptions, RequestInput
from ferrule.admission.tokens import check_text
from ferrule.core.concurrency import map_in_order
from ferrule.core.errors import Refusal, StartupError, TooLong, Unavailable
from ferrule.core.output import Output
from ferrule.core.settings import Settings
from ferrule.core.types import Floats
from ferrule.extraction.document import Document, Words, word_spans
from ferrule.extraction.models.windows import Tokenized, Window, tokenize
from ferrule.extraction.record import Span
from ferrule.serving.service import Service

_AT_ONCE, _WINDOWS_AT_ONCE = 64, 4
_LOGITS = PoolingOptions(use_activation=False)
_NAMES_KEPT = 10_000
_LETTERS = re.compile(r"[^\W\d_]+")
_SAMPLED_CHARACTERS, _ASSUMED_KNOWN = 500, 4  # the second, so that one odd word says little
_LONGEST_TOKEN = 8  # characters, on average in the most favourable text
_CHARACTERS_PER_TOKEN = 3  # fewer than most texts have, so that a piece seldom needs cutting again


class Machine(Protocol):
    """Where the user has asked for models to run."""

    @property
    def threads(self) -> int | None: ...

    @property
    def device(self) -> str | None: ...


class Encoder:
    """It loads on first use, and any event loop may use it.

    A `service` that runs this model already is used, and stays its owner's to close.
    """

    def __init__(
        self,
        model: str,
        machine: Machine | None = None,
        task: str = "embed",
        service: Service | None = None,
    ) -> None:
        self.model, self._task, self._given = model, task, service
        # Tuning opens many that it then discards, which would fill the cache of weights.
        self._settings = Settings(
            model=model,
            threads=machine.threads if machine else None,
            device=(machine and machine.device) or "auto",
            grammar_backend="none",
            max_queued_requests=None,
            weight_cache=task == "embed",
        )
        self._service: Service | None = None
        self._lock = threading.Lock()
        self._names = LRUCache[tuple[str, ...], Floats](_NAMES_KEPT, len)
        self._closers: list[weakref.finalize[[], Encoder]] = []

    async def embed(self, documents: Sequence[Document]) -> Floats:
        """Unit vectors. A long text gets the mean of its pieces."""
        service = await self._loaded()

        async def embed_one(document: Document) -> None:
            vector = await _embed(service, document.text)
            document.embeddings[self.model] = vector / max(float(np.linalg.norm(vector)), 1e-12)

        await map_in_order([each for each in documents if self.model not in each.embeddings], embed_one, _AT_ONCE)
        return np.stack([document.embeddings[self.model] for document in documents])

    async def embed_names(self, names: tuple[str, ...]) -> Floats:
        """For texts that are asked for again and again."""
        await self._loaded()
        with self._lock:
            vectors = self._names.get(names)
        if vectors is None:
            vectors = await self.embed([Document(name) for name in names])
            with self._lock, suppress(ValueError):  # too many to keep
                self._names[names] = vectors
        return vectors

    async def embed_words(self, document: Document) -> Words:
        if not (found := document.words.get(self.model)):
            spans = await asyncio.to_thread(word_spans, document.text)
            found = Words(spans, await _embed_spans(await self._loaded(), document.text, spans))
        if not document.is_long:  # or a set of examples would fill the memory
            document.words[self.model] = found
        return found

    async def classify_tokens(
        self, text: str, window: int, most_windows: int | None = None
    ) -> tuple[Tokenized, Floats]:
        """With the logits of each of its tokens."""
        service = await self._loaded()
        cut = partial(tokenize, text, service.model.vocabulary, window)
        tokenized = await asyncio.to_thread(cut) if len(text) > _SAMPLED_CHARACTERS else cut()
        if not tokenized.spans:
            raise Refusal("text", "has nothing that the encoder can read")

        async def classify(own: Window) -> Floats:
            request_input = RequestInput(prompt=own.ids, task="token_classify", pooling=_LOGITS)
            return (await _pooled(service, request_input))[own.rows]

        if len(windows := tokenized.windows[:most_windows]) == 1:
            return tokenized, await classify(windows[0])
        return tokenized, np.concatenate(await map_in_order(windows, classify, _WINDOWS_AT_ONCE))

    async def familiarity(self, text: str) -> float:
        """The share of the text's letters that stand in words which its vocabulary has whole."""
        vocabulary, found = (await self._loaded()).model.vocabulary, _LETTERS.findall(text[:_SAMPLED_CHARACTERS])
        spellings = ((word, vocabulary.encode(word)) for word in found)
        known = sum(len(word) for word, ids in spellings if len(ids) == 1 and ids[0] not in vocabulary.special_ids)
        return (known + _ASSUMED_KNOWN) / (sum(map(len, found)) + _ASSUMED_KNOWN)

    async def can_read(self, text: str, least_familiarity: float) -> bool:
        return not least_familiarity or await self.familiarity(text) >= least_familiarity

    async def least_familiarity(self, texts: Sequence[str]) -> float:
        """For another text to be in the language of these."""
        return min([await self.familiarity(text) for text in texts]) / 2

    def close(self) -> None:
        for close in self._closers:
            close()

    async def _loaded(self) -> Service:
        return self._service or await asyncio.to_thread(self._load)

    def _load(self) -> Service:
        with self._lock:
            if self._service is None:
                service = self._given or self._start()
                if not (pooler := service.model.runner.abilities.pooler) or self._task not in pooler.tasks:
                    raise StartupError(f"{self.model} does not embed texts; give --encoder a sentence encoder.")
                self._service = service
            return self._service

    def _start(self) -> Service:
        try:
            service = Service(self._settings)
        except StartupError as error:
            advice = "--encoder names another, or is none"
            raise StartupError(f"The encoder {self.model} cannot be loaded ({advice}): {error}") from None
        self._closers.append(weakref.finalize(self, service.close))
        return service


async def _embed(service: Service, text: str) -> Floats:
    context = service.model.runner.context_length
    if len(text) <= context * _CHARACTERS_PER_TOKEN:
        with suppress(TooLong):
            return await _pooled(service, RequestInput(prompt=text, task="embed"))
    middle = len(text) // 2
    space = text.find(" ", middle, middle + middle // 4)
    pieces = (text[:space], text[space:]) if space > 0 else (text[:middle], text[middle:])
    return np.asarray(np.mean([await _embed(service, piece) for piece in pieces if piece.strip()], axis=0))


async def _embed_spans(service: Service, text: str, spans: Sequence[Span]) -> Floats:
    """Each word gets the mean of its tokens' vectors. A long text is read in pieces."""
    context, first = service.model.runner.context_length, spans[0][0]
    piece = text[first : spans[-1][1]][: context * _LONGEST_TOKEN]
    check_text(piece, context)
    encoding = service.model.vocabulary.encode_marked([piece], add_special_tokens=True)
    if len(spans) > 1 and (len(encoding.ids) > context or first + len(piece) < spans[-1][1]):
        halves = (spans[: len(spans) // 2], spans[len(spans) // 2 :])
        return np.concatenate([await _embed_spans(service, text, half) for half in halves])
    tokens = await _pooled(service, RequestInput(prompt=encoding.ids[:context], task="token_embed"))
    starts, ends = (np.array(encoding.offsets[:context]) + first).T
    bounds = np.array(spans)
    overlaps = (starts < bounds[:, 1:]) & (ends > bounds[:, :1])
    overlaps[~overlaps.any(1)] = True  # a word that the tokenizer drops
    return np.asarray(overlaps / overlaps.sum(1, keepdims=True) @ tokens, np.float32)


async def _pooled(service: Service, request_input: RequestInput) -> Floats:
    """No log, metric or queue counts it, since it is a step of some caller's job."""
    request = (await service.gate.admit(request_input)).request
    heard: Future[Output] = Future()
    heard.set_running_or_notify_cancel()  # so that the engine can always answer
    service.engine.submit(request, heard.set_result)
    try:
        output = await asyncio.wrap_future(heard)
    except asyncio.CancelledError:
        service.engine.abort(request)
        raise
    if output.pooled is None:
        raise (output.finish and output.finish.error) or Unavailable("The encoder's work was aborted.")
    return output.pooled

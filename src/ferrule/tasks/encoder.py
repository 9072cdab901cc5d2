"""A small model that turns texts into vectors, beside the one that generates."""

from __future__ import annotations

import asyncio
import weakref
from collections.abc import Sequence

import numpy as np

from ferrule.admission.request_input import RequestInput
from ferrule.core.errors import Refusal, StartupError
from ferrule.core.settings import Settings
from ferrule.core.types import Floats
from ferrule.serving.job import Caller, Cause
from ferrule.serving.service import Service, new_id

_AT_ONCE = 64
_CHARACTERS_PER_TOKEN = 3  # fewer than most texts have, so that a piece seldom needs cutting again


class Encoder:
    """It loads on first use. Use it from one event loop."""

    def __init__(self, model: str, threads: int | None = None) -> None:
        self.model = model
        self._settings = Settings(model=model, threads=threads, grammar_backend="none", max_queued_requests=None)
        self._service: Service | None = None
        self._loading = asyncio.Lock()
        self._closers: list[weakref.finalize[[], Encoder]] = []

    async def embed(self, texts: Sequence[str]) -> Floats:
        """Unit vectors. A long text gets the mean of its pieces."""
        service, vectors = await self._loaded(), list[Floats]()
        for start in range(0, len(texts), _AT_ONCE):
            vectors += await asyncio.gather(*(_embed(service, text) for text in texts[start : start + _AT_ONCE]))
        return np.stack([vector / max(float(np.linalg.norm(vector)), 1e-12) for vector in vectors])

    def close(self) -> None:
        for close in self._closers:
            close()

    async def _loaded(self) -> Service:
        async with self._loading:
            if self._service is None:
                service = await asyncio.to_thread(Service, self._settings)
                self._closers.append(weakref.finalize(self, service.close))
                if not (pooler := service.model.runner.abilities.pooler) or "embed" not in pooler.tasks:
                    raise StartupError(f"{self.model} does not embed texts; give --encoder a sentence encoder.")
                self._service = service
            return self._service


async def _embed(service: Service, text: str) -> Floats:
    context = service.model.runner.context_length
    if len(text) <= context * _CHARACTERS_PER_TOKEN:
        job = service.start(Caller(id=new_id()), [RequestInput(prompt=text, task="embed")])
        try:
            (answer,) = await job.result()
            assert answer.pooled is not None
            return answer.pooled
        except Refusal:
            if len(text.encode(errors="replace")) < context // 2:  # so its length is not the cause
                raise
        finally:
            job.abort(Cause.ASKED)
    middle = len(text) // 2
    space = text.find(" ", middle, middle + middle // 4)
    pieces = (text[:space], text[space:]) if space > 0 else (text[:middle], text[middle:])
    return np.asarray(np.mean([await _embed(service, piece) for piece in pieces if piece.strip()], axis=0))

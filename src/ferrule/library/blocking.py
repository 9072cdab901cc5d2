"""`LLM`: the calls of `AsyncLLM`, waited for."""

from __future__ import annotations

from collections.abc import Callable, Coroutine, Generator
from functools import wraps
from os import PathLike
from typing import Any, Concatenate, Literal, ParamSpec, Self, TypeVar, Unpack, overload

from pydantic import BaseModel

from ferrule.core.params import LoRARequest, SamplingParams
from ferrule.core.settings import DEFAULT_ENCODER, DEFAULT_SCHEMA_VIEW
from ferrule.extraction.outcome import Failure
from ferrule.library.asynchronous import AsyncLLM
from ferrule.library.call_options import Tokenization, TraceHeaders, read_trace_headers, with_call_options
from ferrule.library.extracting import Extraction, ExtractOptions, Texts, listed_texts
from ferrule.library.outputs import CompletionOutput
from ferrule.library.prompts import Conversation, Prompt, stream_input

M = TypeVar("M", bound=BaseModel)
P = ParamSpec("P")
T = TypeVar("T")


def _waited(call: Callable[Concatenate[AsyncLLM, P], Coroutine[Any, Any, T]]) -> Callable[Concatenate[LLM, P], T]:
    @wraps(call)
    def wait(self: LLM, /, *arguments: P.args, **options: P.kwargs) -> T:
        return self._runtime.wait(call(self._calls, *arguments, **options))

    return wait


class LLM:
    """A loaded model. `settings` are the flags of `ferrule serve`, such as `threads` and `max_model_len`.

    Any thread may call it, a notebook's too, and Ctrl-C aborts the work.
    """

    def __init__(
        self,
        model: str | None = None,
        *,
        tuned: str | PathLike[str] | None = None,
        encoder: str | None = DEFAULT_ENCODER,
        **settings: Any,
    ) -> None:
        """`tuned` is a folder from `ferrule.tune`, which names its own model. `encoder` embeds for extraction."""
        self._calls = AsyncLLM(model, tuned=tuned, encoder=encoder, **settings)
        self._runtime = self._calls._runtime
        self._service = self._runtime.service

    generate = _waited(AsyncLLM.generate)
    chat = _waited(AsyncLLM.chat)
    evaluate = _waited(AsyncLLM.evaluate)
    classify = _waited(AsyncLLM.classify)
    decide = _waited(AsyncLLM.decide)
    embed = _waited(AsyncLLM.embed)
    encode = _waited(AsyncLLM.encode)
    score = _waited(AsyncLLM.score)
    stat_mm_cache = _waited(AsyncLLM.stat_mm_cache)
    reset_mm_cache = _waited(AsyncLLM.reset_mm_cache)

    def stream(
        self,
        prompt: Prompt | Conversation,
        sampling_params: SamplingParams | None = None,
        *,
        lora_request: LoRARequest | None = None,
        priority: int | None = None,
        tokenization_kwargs: Tokenization = None,
        trace_headers: TraceHeaders = None,
    ) -> Generator[CompletionOutput]:
        """What each step adds to the answer to one prompt or conversation. Leaving the stream aborts the work."""
        inputs = with_call_options([stream_input(prompt, sampling_params, lora_request)], priority, tokenization_kwargs)
        job = self._runtime.wait(self._runtime.start(inputs, True, read_trace_headers(trace_headers)))
        updates = job.updates()
        try:
            while part := self._runtime.wait(self._runtime.next_part(job, updates)):
                yield part
        finally:
            self._runtime.abort(job)

    @overload
    def extract(
        self,
        texts: Texts,
        schema: type[M],
        *,
        details: Literal[False] = ...,
        **options: Unpack[ExtractOptions],
    ) -> list[M | Failure]: ...

    @overload
    def extract(
        self, texts: Texts, schema: type[M], *, details: Literal[True], **options: Unpack[ExtractOptions]
    ) -> list[Extraction[M] | Failure]: ...

    @overload
    def extract(self, texts: Texts, schema: dict[str, Any] | None = ..., **options: Any) -> list[Any]: ...

    def extract(self, texts: Texts, schema: Any = None, **options: Any) -> list[Any]:
        """An instance of the Pydantic model for each text, in order; a text that gives none gets a `Failure`."""
        results: list[Any] = self._runtime.wait(self._calls.extract(listed_texts(texts), schema, **options))
        return results

    def extraction_prompt(
        self,
        text: str,
        schema: type[BaseModel] | dict[str, Any] | None = None,
        *,
        instructions: str | None = None,
        show_schema: Literal["fields", "json", "none"] = DEFAULT_SCHEMA_VIEW,
    ) -> str:
        """Exactly what `extract` gives the model for this text, without examples."""
        return self._calls.extraction_prompt(text, schema, instructions=instructions, show_schema=show_schema)

    def close(self) -> None:
        """Stops the engine. Calls that are under way fail."""
        self._calls.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

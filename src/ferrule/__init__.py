"""Structured output from language models: valid or refused, and fast on CPUs.

The names in `__all__` are the public API. Every module beneath this package is internal.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING

from ferrule.core.errors import FerruleError, Refusal, StartupError

if TYPE_CHECKING:
    from ferrule.core.params import LoRARequest, SamplingParams, StructuredOutputsParams
    from ferrule.core.quote import Quote
    from ferrule.library.asynchronous import AsyncLLM
    from ferrule.library.blocking import LLM
    from ferrule.serving.reports import CompletionOutput, Logprob, PoolingOutput, PoolingRequestOutput, RequestOutput
    from ferrule.tasks.classification import Classification
    from ferrule.tasks.extraction import Failure

__version__ = "0.1.0"
__all__ = [
    "LLM",
    "AsyncLLM",
    "Classification",
    "CompletionOutput",
    "Failure",
    "FerruleError",
    "LoRARequest",
    "Logprob",
    "PoolingOutput",
    "PoolingRequestOutput",
    "Quote",
    "Refusal",
    "RequestOutput",
    "SamplingParams",
    "StartupError",
    "StructuredOutputsParams",
]

# Imported on first use, so that `ferrule --help` is quick.
_HOMES = {
    "LLM": "library.blocking",
    "AsyncLLM": "library.asynchronous",
    "Classification": "tasks.classification",
    "Failure": "tasks.extraction",
    "Quote": "core.quote",
    "CompletionOutput": "serving.reports",
    "LoRARequest": "core.params",
    "Logprob": "serving.reports",
    "PoolingOutput": "serving.reports",
    "PoolingRequestOutput": "serving.reports",
    "RequestOutput": "serving.reports",
    "SamplingParams": "core.params",
    "StructuredOutputsParams": "core.params",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'ferrule' has no attribute {name!r}")
    return getattr(importlib.import_module(f"ferrule.{_HOMES[name]}"), name)

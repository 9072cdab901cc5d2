"""Structured output from language models: valid or refused, and fast on CPUs.

The names in `__all__` are the public API. Every module beneath this package is internal.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING

from ferrule.errors import FerruleError, Refusal, StartupError

if TYPE_CHECKING:
    from ferrule.llm import LLM
    from ferrule.outputs import CompletionOutput, Logprob, PoolingOutput, PoolingRequestOutput, RequestOutput
    from ferrule.params import LoRARequest, SamplingParams, StructuredOutputsParams

__version__ = "0.1.0"
__all__ = [
    "LLM",
    "CompletionOutput",
    "FerruleError",
    "LoRARequest",
    "Logprob",
    "PoolingOutput",
    "PoolingRequestOutput",
    "Refusal",
    "RequestOutput",
    "SamplingParams",
    "StartupError",
    "StructuredOutputsParams",
]

# Imported on first use, so that `ferrule --help` is quick.
_HOMES = {
    "LLM": "llm",
    "CompletionOutput": "outputs",
    "LoRARequest": "params",
    "Logprob": "outputs",
    "PoolingOutput": "outputs",
    "PoolingRequestOutput": "outputs",
    "RequestOutput": "outputs",
    "SamplingParams": "params",
    "StructuredOutputsParams": "params",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'ferrule' has no attribute {name!r}")
    return getattr(importlib.import_module(f"ferrule.{_HOMES[name]}"), name)

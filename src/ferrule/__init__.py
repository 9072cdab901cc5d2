"""Structured output from language models: valid or refused, and fast on CPUs.

The names in `__all__` are the public API. Every module beneath this package is internal.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING

from ferrule.core.errors import FerruleError, Refusal, StartupError
from ferrule.core.version import __version__ as __version__

if TYPE_CHECKING:
    from ferrule.core.params import LoRARequest, SamplingParams, StructuredOutputsParams
    from ferrule.core.quote import Quote, QuotedAmount, QuotedDate
    from ferrule.extraction.evaluation.precision.check import Bound
    from ferrule.extraction.evaluation.result import Evaluation
    from ferrule.extraction.outcome import Failure
    from ferrule.library.asynchronous import AsyncLLM
    from ferrule.library.blocking import LLM
    from ferrule.library.extracting import Extraction
    from ferrule.library.extractor import Extractor
    from ferrule.library.outputs import CompletionOutput, PoolingOutput, PoolingRequestOutput, RequestOutput
    from ferrule.library.tuning.api import tune
    from ferrule.serving.reports import Logprob
    from ferrule.tasks.classification import Classification
    from ferrule.tasks.decisions.questions import Decision

__all__ = [
    "LLM",
    "AsyncLLM",
    "Bound",
    "Classification",
    "CompletionOutput",
    "Decision",
    "Evaluation",
    "Extraction",
    "Extractor",
    "Failure",
    "FerruleError",
    "LoRARequest",
    "Logprob",
    "PoolingOutput",
    "PoolingRequestOutput",
    "Quote",
    "QuotedAmount",
    "QuotedDate",
    "Refusal",
    "RequestOutput",
    "SamplingParams",
    "StartupError",
    "StructuredOutputsParams",
    "tune",
]

# Imported on first use, so that `ferrule --help` is quick.
_HOMES = {
    "LLM": "library.blocking",
    "AsyncLLM": "library.asynchronous",
    "Bound": "extraction.evaluation.precision.check",
    "Classification": "tasks.classification",
    "Decision": "tasks.decisions.questions",
    "Evaluation": "extraction.evaluation.result",
    "Extraction": "library.extracting",
    "Extractor": "library.extractor",
    "Failure": "extraction.outcome",
    "Quote": "core.quote",
    "QuotedAmount": "core.quote",
    "QuotedDate": "core.quote",
    "CompletionOutput": "library.outputs",
    "LoRARequest": "core.params",
    "Logprob": "serving.reports",
    "PoolingOutput": "library.outputs",
    "PoolingRequestOutput": "library.outputs",
    "RequestOutput": "library.outputs",
    "SamplingParams": "core.params",
    "StructuredOutputsParams": "core.params",
    "tune": "library.tuning.api",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'ferrule' has no attribute {name!r}")
    return getattr(importlib.import_module(f"ferrule.{_HOMES[name]}"), name)

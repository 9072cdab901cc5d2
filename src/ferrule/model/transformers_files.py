"""Reads a checkpoint's files with Transformers, which the core install lacks."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import transformers
from tokenizers import Tokenizer

from ferrule.core.errors import FerruleError, StartupError, first_line
from ferrule.core.settings import Settings
from ferrule.model.checkpoint import Checkpoint

POOLING_CLASSES = {
    "embed": "AutoModel",
    "classify": "AutoModelForSequenceClassification",
    "token_classify": "AutoModelForTokenClassification",
}


def convert_tokenizer(checkpoint: Checkpoint, settings: Settings) -> Tokenizer:
    """For a checkpoint from before tokenizer.json."""
    with in_one_line(checkpoint, settings):
        tokenizer: Tokenizer = pretrained("AutoTokenizer", checkpoint, settings).backend_tokenizer
    return tokenizer


def pretrained(kind: str, checkpoint: Checkpoint, settings: Settings, **options: Any) -> Any:
    loader = getattr(transformers, kind)
    return loader.from_pretrained(checkpoint.folder, trust_remote_code=settings.trust_remote_code, **options)


@contextmanager
def in_one_line(checkpoint: Checkpoint, settings: Settings) -> Iterator[None]:
    """Transformers' own reports and bars would bury the one line that says what to do."""
    noise: Any = transformers.utils.logging
    verbosity, had_bars = noise.get_verbosity(), noise.is_progress_bar_enabled()
    noise.set_verbosity_error()
    noise.disable_progress_bar()
    try:
        yield
    except FerruleError:
        raise
    except Exception as error:  # a model's code can fail in any way
        if not settings.trust_remote_code and "trust_remote_code" in str(error):
            raise StartupError(
                f"{checkpoint.name} brings its own Python code; read it, and allow it with --trust-remote-code."
            ) from None
        raise StartupError(f"{checkpoint.name} cannot be served: {first_line(error).rstrip('.')}.") from error
    finally:
        noise.set_verbosity(verbosity)
        if had_bars:
            noise.enable_progress_bar()

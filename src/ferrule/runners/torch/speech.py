"""Whisper's spectrogram, and its control tokens."""

from __future__ import annotations

from typing import Any

from ferrule.core.types import Floats
from ferrule.model.abilities import SpeechInput


def speech_input_of(model: Any, extractor: Any) -> SpeechInput:
    """Everything after its end-of-text token is a control token or a timestamp."""
    rules = model.generation_config

    def spectrogram(samples: Floats) -> Floats:
        features: Floats = extractor(samples, sampling_rate=extractor.sampling_rate, return_tensors="np").input_features
        return features[0]  # type: ignore[no-any-return]

    languages = getattr(rules, "lang_to_id", {}) if getattr(rules, "is_multilingual", False) else {}
    return SpeechInput(
        rate=extractor.sampling_rate,
        window=extractor.n_samples,
        spectrogram=spectrogram,
        languages={name.strip("<|>"): token for name, token in languages.items()},
        after_language=(*([rules.task_to_id["transcribe"]] if languages else []), rules.no_timestamps_token_id),
        before_context=getattr(rules, "prev_sot_token_id", None),
        suppressed=(*(rules.suppress_tokens or ()), *range(model.config.eos_token_id + 1, model.config.vocab_size)),
        suppressed_at_first=tuple(rules.begin_suppress_tokens or ()),
    )

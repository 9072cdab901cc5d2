"""A model's own image processor, vision tower and spectrogram."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from ferrule.core.types import Floats
from ferrule.model.abilities import SpeechInput, Tiles

if TYPE_CHECKING:
    from PIL.Image import Image

# These cut an image into tiles that are encoded one by one, and read its vectors causally, like any others.
TILING_FAMILIES = ("idefics3", "smolvlm")


class TilingVision:
    def __init__(self, model: Any, processor: Any) -> None:
        self.placeholder: int = model.config.image_token_id
        self._model, self._processor = model, processor

    def tiles(self, image: Image) -> Tiles:
        text = self._processor.image_token
        batch = self._processor(text=text, images=[image], add_special_tokens=False, return_tensors="pt")
        pixels, masks = batch["pixel_values"][0], batch["pixel_attention_mask"][0].bool()
        encoders = [partial(self._encode, *tile) for tile in zip(pixels, masks, strict=True)]
        return Tiles(batch["input_ids"][0].tolist(), [*encoders])

    @torch.inference_mode()
    def _encode(self, pixels: Tensor, mask: Tensor) -> Floats:
        inputs = (each[None, None].to(self._model.device) for each in (pixels, mask))
        (vectors,) = self._model.model.get_image_features(*inputs, return_dict=True).pooler_output
        result: Floats = vectors.flatten(0, -2).float().cpu().numpy()
        return result


def speech_input_of(model: Any, extractor: Any) -> SpeechInput:
    """Whisper's. Everything after its end-of-text token is a control token or a timestamp."""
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

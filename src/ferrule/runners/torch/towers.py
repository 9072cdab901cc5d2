"""Each family's own image processor and vision tower, without its text model."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import torch
import transformers
from torch import Tensor

from ferrule.core import machine
from ferrule.core.errors import StartupError
from ferrule.core.settings import Settings
from ferrule.core.types import Floats
from ferrule.model.abilities import Tiles
from ferrule.model.checkpoint import Checkpoint
from ferrule.model.transformers_files import in_one_line, pretrained
from ferrule.runners.torch.loading import placement, ready

if TYPE_CHECKING:
    from PIL.Image import Image


class Tower(ABC):
    processor_class = "AutoImageProcessor"  # a whole processor may need torchvision, for its videos

    def __init__(self, model: Any, processor: Any, device: torch.device) -> None:
        self._model, self._processor, self._device = model, processor, device

    @abstractmethod
    def tiles(self, image: Image) -> Tiles: ...

    @torch.inference_mode()
    def _encode(self, pixels: Tensor, *others: Tensor) -> Floats:
        inputs = (each.to(self._device) for each in (pixels.to(self._model.dtype), *others))
        (vectors,) = self._model.get_image_features(*inputs, return_dict=True).pooler_output
        result: Floats = vectors.flatten(0, -2).float().cpu().numpy()
        return result


class IdeficsTower(Tower):
    """It cuts an image into tiles, with a token before each that says where it lies."""

    processor_class = "AutoProcessor"

    def tiles(self, image: Image) -> Tiles:
        text = self._processor.image_token
        batch = self._processor(text=text, images=[image], add_special_tokens=False, return_tensors="pt")
        pixels, masks = batch["pixel_values"][0, :, None, None], batch["pixel_attention_mask"][0, :, None, None].bool()
        encoders = [partial(self._encode, *tile) for tile in zip(pixels, masks, strict=True)]
        return Tiles(batch["input_ids"][0].tolist(), [*encoders])


class GemmaTower(Tower):
    """It scales every image to one square."""

    def tiles(self, image: Image) -> Tiles:
        config = self._model.config
        pixels = self._processor(images=[image], do_pan_and_scan=False, return_tensors="pt")["pixel_values"]
        soft_tokens = [config.image_token_index] * config.mm_tokens_per_image
        return Tiles([config.boi_token_index, *soft_tokens, config.eoi_token_index], [partial(self._encode, pixels)])


class QwenTower(Tower):
    """It keeps an image's proportions, and has a token for each square of patches."""

    def tiles(self, image: Image) -> Tiles:
        config, batch = self._model.config, self._processor(images=[image], return_tensors="pt")
        rows, columns = (batch["image_grid_thw"][0, 1:] // config.vision_config.spatial_merge_size).tolist()
        encoder = partial(self._encode, batch["pixel_values"], batch["image_grid_thw"])
        return Tiles([config.image_token_id] * rows * columns, [encoder], columns)


_TOWERS: dict[str, type[Tower]] = {
    "idefics3": IdeficsTower,
    "smolvlm": IdeficsTower,
    "gemma3": GemmaTower,
    "qwen3_5": QwenTower,
}


def load_tower(checkpoint: Checkpoint, settings: Settings, device_name: str) -> Tower:
    checkpoint.complete(settings.trust_remote_code)
    torch.set_num_threads(settings.threads or machine.usable_cores())
    device, dtype = placement(checkpoint, replace(settings, device=device_name))
    with in_one_line(checkpoint, settings):
        config = pretrained("AutoConfig", checkpoint, settings)
        kind = _TOWERS[config.model_type]
        processor = pretrained(kind.processor_class, checkpoint, settings, **settings.mm_processor_kwargs)
        known = getattr(processor, "image_processor", processor).valid_kwargs.__annotations__
        for name in settings.mm_processor_kwargs:
            if name not in known or "pan_and_scan" in name:
                raise StartupError(f"--mm-processor-kwargs sets {name}, which is not supported for this model.")
        model, report = _without_text_model(transformers.MODEL_MAPPING[type(config)]).from_pretrained(
            checkpoint.folder, dtype=dtype, use_safetensors=True, output_loading_info=True
        )
        return kind(ready(model, report, device), processor, device)


def _without_text_model(whole: Any) -> Any:
    """Transformers builds a model with no memory, and then reads only the tensors that it has a place for."""

    def build(self: Any, config: Any) -> None:
        whole.__init__(self, config)
        self.language_model = self.text_model = None

    # Under the same name, the tensors of older checkpoints are renamed as they would be for the whole.
    return type(whole.__name__, (whole,), {"__init__": build, "__module__": whole.__module__})

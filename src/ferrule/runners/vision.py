"""Which checkpoints take images. Their towers need PyTorch, so they are loaded for the first image."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING

from ferrule.core import machine
from ferrule.core.errors import StartupError, install_hint
from ferrule.core.settings import Settings
from ferrule.families.blocks.config import count
from ferrule.model.abilities import Tiles, Vision
from ferrule.model.checkpoint import Checkpoint
from ferrule.runners.protocol import Runner

if TYPE_CHECKING:
    from PIL.Image import Image


def vision_of(checkpoint: Checkpoint, settings: Settings, runner: Runner) -> Vision | None:
    config = checkpoint.config
    kind = config.get("model_type") if config.get("vision_config") is not None else None

    @cache
    def tower() -> Callable[[Image], Tiles]:
        if not machine.has_torch():
            raise StartupError(f"Its vision tower needs PyTorch; {install_hint('torch')}")
        from ferrule.runners.torch.towers import load_tower

        return load_tower(checkpoint, settings, runner.device).tiles

    def tiles(image: Image) -> Tiles:
        return tower()(image)

    if kind in ("idefics3", "smolvlm", "qwen3_5"):
        token = count(config, "image_token_id", 248056 if kind == "qwen3_5" else 128257)
        vision = Vision(placeholder=token, soft_token=token, tiles=tiles)
    elif kind == "gemma3" and count(config, "mm_tokens_per_image", 256) <= runner.abilities.most_mutual_rows:
        placeholder, soft_token = count(config, "boi_token_index", 255999), count(config, "image_token_index", 262144)
        vision = Vision(placeholder=placeholder, soft_token=soft_token, tiles=tiles, margin="\n\n", is_mutual=True)
    else:
        return None
    if max(vision.placeholder, vision.soft_token) >= runner.vocabulary_size:
        return None
    if settings.mm_processor_kwargs:  # a wrong one is named at the start
        tower()
    return vision

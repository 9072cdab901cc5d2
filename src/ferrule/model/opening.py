"""Opens a model by its name, whichever format it is in."""

from __future__ import annotations

from ferrule.core.errors import StartupError
from ferrule.model import hub_cache, laya
from ferrule.model.checkpoint import Checkpoint
from ferrule.model.gguf.names import is_gguf, models_among


def open_checkpoint(name: str, revision: str | None = None) -> Checkpoint:
    if is_gguf(name):
        from ferrule.model.gguf.checkpoint import GgufCheckpoint  # the gguf package is slow to import

        return GgufCheckpoint(name, revision)
    if (cached := hub_cache.snapshot(name, revision)) and (cached / laya.CONFIG).is_file():
        return laya.LayaCheckpoint(name, revision)
    checkpoint = Checkpoint(name, revision=revision)
    if laya.CONFIG in checkpoint.filenames():
        return laya.LayaCheckpoint(name, revision)
    if not checkpoint.find("config.json") and (models := models_among(checkpoint.filenames())):
        example = f"{name}:{models[0]}" if checkpoint.revision else checkpoint.folder / models[0]
        raise StartupError(f"{name} holds GGUF files ({', '.join(models)}); name one, such as {example}.")
    return checkpoint

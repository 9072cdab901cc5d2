"""A checkpoint's tensors, whatever kind of file holds them."""

from __future__ import annotations

from typing import Protocol, runtime_checkable

from ferrule.model.checkpoint import Checkpoint
from ferrule.model.tensors.names import with_standard_names, without_repeated_head
from ferrule.model.tensors.safetensors_files import read_header, read_safetensors
from ferrule.model.tensors.source import Tensor, TensorSource


@runtime_checkable
class _ListsTensors(Protocol):
    """A checkpoint whose config and tensors come from one header."""

    def tensors(self) -> dict[str, Tensor]: ...


def open_tensors(checkpoint: Checkpoint) -> TensorSource:
    """Downloads the weights if need be, and names a damaged file."""
    files = checkpoint.weight_files()
    stored = (
        TensorSource(files, checkpoint.tensors()) if isinstance(checkpoint, _ListsTensors) else read_safetensors(files)
    )
    source = with_standard_names(stored)
    return without_repeated_head(source) if checkpoint.config.get("tie_word_embeddings") else source


def list_tensors(checkpoint: Checkpoint) -> TensorSource:
    """From the headers alone, so their rows may not be there to read."""
    files = [checkpoint.folder / name for name in checkpoint.weight_names()]
    if isinstance(checkpoint, _ListsTensors):
        return with_standard_names(TensorSource(files, checkpoint.tensors()))
    tensors: dict[str, Tensor] = {}
    for path in files:
        with checkpoint.open(path) as stream:
            tensors |= {tensor.name: tensor for tensor in read_header(stream, path)}
    return with_standard_names(TensorSource(files, tensors))

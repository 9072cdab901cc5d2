"""A checkpoint's tensors, whatever kind of file holds them."""

from __future__ import annotations

from ferrule.model.checkpoint import Checkpoint
from ferrule.model.tensors.safetensors_files import read_safetensors
from ferrule.model.tensors.source import TensorSource


def open_tensors(checkpoint: Checkpoint) -> TensorSource:
    """Downloads the weights if need be, and names a damaged file."""
    return read_safetensors(checkpoint.weight_files())

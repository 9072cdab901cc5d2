"""Checks a checkpoint's tensors against what its config calls for."""

from __future__ import annotations

from collections.abc import Container, Mapping

from ferrule.core.errors import StartupError
from ferrule.model.tensors.source import Tensor


class Inventory:
    def __init__(self, tensors: Mapping[str, Tensor], readable: Container[str]) -> None:
        self._tensors, self._readable = tensors, readable
        self._unused = set(tensors)

    def __contains__(self, name: str) -> bool:
        return name in self._tensors

    def take(self, name: str, shape: tuple[int, ...]) -> Tensor:
        tensor = self._tensors.get(name)
        if tensor is None:
            raise StartupError(f"The weights lack {name}, which config.json calls for; download the model again.")
        if tensor.dtype not in self._readable:
            raise StartupError(f"{name} is stored as {tensor.dtype}; use a checkpoint in bfloat16, float16 or float32.")
        if tensor.shape != shape:
            raise StartupError(f"{name} has shape {tensor.shape}, but config.json says {shape}; use matching files.")
        self._unused.discard(name)
        return tensor

    def unused(self) -> list[str]:
        return sorted(self._unused)

    def require_all_used(self, ignorable: tuple[str, ...]) -> None:
        """A tensor that nothing reads stands for a feature that would be silently skipped."""
        if unused := [name for name in self.unused() if not name.endswith(ignorable)]:
            raise StartupError(f"The tensor {unused[0]} is not implemented for this config.json; use another model.")

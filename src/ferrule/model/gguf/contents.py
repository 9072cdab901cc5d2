"""All that one model's GGUF files hold: the first one's values, and the tensors of every part."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np

from ferrule.core.errors import StartupError, brief
from ferrule.core.types import Json
from ferrule.model.checkpoint import damaged
from ferrule.model.gguf.header import Header, read_header
from ferrule.model.gguf.metadata import Metadata
from ferrule.model.tensors.source import BLOCK_DTYPES, Tensor

Opener = Callable[[Path], AbstractContextManager[BinaryIO]]

_IN_LAYER = re.compile(r"blk\.(\d{1,9})\.(.+)")


class Translation(NamedTuple):
    config: Json  # as config.json would have it
    tensors: dict[str, Tensor]  # by the names that Transformers gives them


class Contents:
    """An architecture undoes the converter's changes in `tensors`, and then has them renamed."""

    def __init__(self, paths: Sequence[Path], opener: Opener) -> None:
        self._open = opener
        headers = [self._header(path) for path in paths]
        self.metadata = Metadata(paths[0], headers[0].values)
        self.tensors = {tensor.name: tensor for header in headers for tensor in header.tensors}
        self._check_parts(paths, headers)
        if self.metadata.get("general.type") == "adapter":
            raise StartupError(f"{paths[0].name} is a LoRA adapter, not a model; adapters are read in PEFT's format.")
        self.architecture = self.metadata.text("general.architecture")
        self.keys = self.metadata.under(self.architecture)

    def layer_count(self) -> int:
        """Without the last blocks that only guess later tokens, whose tensors are dropped."""
        blocks, drafts = self.keys.count("block_count"), self.keys.count("nextn_predict_layers", 0, least=0)
        numbers = {name: int(found[1]) for name in self.tensors if (found := _IN_LAYER.fullmatch(name))}
        held = set(numbers.values())
        if blocks != len(held) or blocks != max(held) + 1 or drafts >= blocks:
            raise self.keys.wrong("block_count", f"the number of its layers, {len(held)},")
        self.tensors = {name: each for name, each in self.tensors.items() if numbers.get(name, 0) < blocks - drafts}
        return blocks - drafts

    def vocabulary_size(self, hidden_size: int) -> int:
        tokens = len(self.metadata.items("tokenizer.ggml.tokens", str))
        return self.require("token_embd.weight", tokens, hidden_size).shape[0]

    def require(self, name: str, *shape: int) -> Tensor:
        """With a shape, it vouches for the keys that imply it, before anything is sized by them."""
        if name not in self.tensors:
            raise damaged(self.metadata.path, f"it lacks the tensor {name}")
        tensor = self.tensors[name]
        if shape and shape != tensor.shape:
            raise damaged(tensor.path, f"{name} has shape {tensor.shape}, where its header implies {shape}")
        return tensor

    def reshape(self, name: str, *shape: int) -> Tensor:
        """Converting and quantizing add and drop dimensions of length 1. One length may be -1, for what is left."""
        tensor = self.require(name)
        values = math.prod(tensor.shape)
        shape = tuple(values // -math.prod(shape) if length < 0 else length for length in shape)
        if math.prod(shape) != values or (tensor.dtype in BLOCK_DTYPES and shape[-1] != tensor.shape[-1]):
            raise damaged(tensor.path, f"{name} has shape {tensor.shape}, where its header implies {shape}")
        self.tensors[name] = replace(tensor, shape=shape)
        return self.tensors[name]

    def in_layers(self, ending: str) -> list[str]:
        """The names, such as blk.0.attn_q.weight, that are this after a layer's number."""
        return [name for name in self.tensors if (found := _IN_LAYER.fullmatch(name)) and found[2] == ending]

    def change(self, ending: str, function: Callable[[Tensor], Tensor]) -> None:
        self.tensors |= {name: function(self.tensors[name]) for name in self.in_layers(ending)}

    def take_factors(self, name: str, count: int) -> list[float] | None:
        """The values of a short tensor that a config.json would list."""
        tensor = self.tensors.pop(name, None)
        if tensor is None:
            return None
        with self._open(tensor.path) as stream:
            stream.seek(tensor.offset)
            values = np.frombuffer(stream.read(tensor.size) if tensor.size == 4 * count else b"", "<f4")
        if tensor.dtype != "float32" or len(values) != count or not (np.isfinite(values) & (values > 0)).all():
            raise damaged(tensor.path, f"{name} is not {count} positive numbers in float32")
        return list(map(float, values))

    def renamed(self, modules: Mapping[str, str], in_layer: Mapping[str, str], layers: str) -> dict[str, Tensor]:
        """A table lists a whole name, or a module, whose weight and bias then follow it."""
        tensors = {}
        for stored, tensor in self.tensors.items():
            found = _IN_LAYER.fullmatch(stored)
            table, name, prefix = (in_layer, found[2], f"{layers}.{found[1]}.") if found else (modules, stored, "")
            module, dot, rest = (name, "", "") if name in table else name.partition(".")
            if module not in table:
                raise StartupError(f"{tensor.path.name} holds {stored}, which is not implemented; use another file.")
            name = prefix + table[module] + dot + rest
            tensors[name] = replace(tensor, name=name)
        return tensors

    def _header(self, path: Path) -> Header:
        with self._open(path) as stream:
            return read_header(stream, path)

    def _check_parts(self, paths: Sequence[Path], headers: Sequence[Header]) -> None:
        for place, (path, header) in enumerate(zip(paths, headers, strict=True)):
            keys = Metadata(path, header.values, "split.")
            number, count = keys.count("no", 0, least=0), keys.count("count", 1, least=0) or 1
            if (number, count) != (place, len(paths)):
                raise StartupError(
                    f"{path} is part {number + 1} of {count} of a model; keep the parts side by side, "
                    f"named as they came: NAME-00001-of-{count:05}.gguf and so on."
                )
        if sum(len(header.tensors) for header in headers) != len(self.tensors):
            raise damaged(paths[0], "a tensor is listed twice")
        if (stated := self.metadata.get("split.tensors.count", len(self.tensors))) != len(self.tensors):
            raise damaged(paths[0], f"its parts hold {len(self.tensors)} tensors, and should hold {brief(stated)}")

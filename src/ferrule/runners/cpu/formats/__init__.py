"""The forms in which the CPU runner keeps matrices, and the choice among them."""

from __future__ import annotations

from ferrule.core.settings import Settings
from ferrule.model.tensors.source import FLOAT_DTYPES, TensorSource
from ferrule.runners.cpu.formats.dense import Dense
from ferrule.runners.cpu.formats.int8 import Int8
from ferrule.runners.cpu.formats.protocol import WeightFormat

FORMATS: dict[str, WeightFormat] = {"int8": Int8(), **{stored: Dense(stored) for stored in FLOAT_DTYPES}}


def choose_format(source: TensorSource, settings: Settings) -> WeightFormat:
    if settings.quantization == "int8" or settings.quantization == settings.dtype == "auto":
        return FORMATS["int8"]
    stored = {tensor.dtype for tensor in source.tensors.values() if len(tensor.shape) == 2}.intersection(FLOAT_DTYPES)
    return FORMATS[stored.pop() if len(stored) == 1 else "float32"]

"""The forms in which the CPU runner keeps matrices, and the choice among them."""

from __future__ import annotations

from ferrule import _native
from ferrule.core.settings import Settings
from ferrule.model.tensors.source import BLOCK_DTYPES, FLOAT_DTYPES
from ferrule.runners.cpu.formats.blocks import Blocks
from ferrule.runners.cpu.formats.bounded import Bounded
from ferrule.runners.cpu.formats.dense import Dense
from ferrule.runners.cpu.formats.int8 import Int8
from ferrule.runners.cpu.formats.protocol import WeightFormat
from ferrule.runners.cpu.formats.rotated import Rotated

_AS_STORED: dict[str, WeightFormat] = {
    **{stored: Dense(stored) for stored in FLOAT_DTYPES},
    **{stored: Blocks(stored) for stored in BLOCK_DTYPES},
}
FORMATS: dict[str, WeightFormat] = {"int8": Int8(), "int8_rotated": Rotated(), "int8_bounded": Bounded(), **_AS_STORED}


def choose_formats(settings: Settings, kernel: str) -> dict[str, WeightFormat]:
    """The format for matrices of each stored type. Blocks are never rounded again."""
    if settings.quantization == "int8" or settings.quantization == settings.dtype == "auto":
        return _AS_STORED | dict.fromkeys(FLOAT_DTYPES, FORMATS[_native.eight_bits(kernel).name])
    return _AS_STORED

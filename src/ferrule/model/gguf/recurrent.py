"""What the converter does to the small tensors of recurrent layers, undone."""

from __future__ import annotations

import numpy as np

from ferrule.model.gguf.contents import Contents
from ferrule.model.tensors import views


def restore_convolutions(contents: Contents, module: str, channels: int, taps: int) -> None:
    for name in contents.in_layers(f"{module}.weight"):
        contents.reshape(name, channels, 1, taps)


def restore_decays(contents: Contents, heads: int) -> None:
    """The file holds -exp(A_log). Its logarithm is the one value that cannot come back to the last bit."""
    for name in contents.in_layers("ssm_a"):
        contents.tensors[name] = views.computed(contents.reshape(name, heads), lambda rates: np.log(-rates))

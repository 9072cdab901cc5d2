"""A prompt that is given as vectors instead of tokens."""

from __future__ import annotations

import base64
import io
import zipfile
from typing import Any

import numpy as np

from ferrule.core.errors import Refusal, first_line, install_hint, too_long
from ferrule.core.types import Floats

_LARGEST = 65504


def read_embeddings(given: Any, width: int | None, context: int, may_unpack: bool) -> Floats:
    """From nested lists, an array, a tensor, or the base64 of a saved one."""
    if width is None:
        raise Refusal("prompt", "cannot be read by this model; send text or token ids")
    if isinstance(given, str):
        if not may_unpack:
            raise Refusal("prompt", "needs --enable-prompt-embeds")
        given = _unpack(given, most_bytes=8 * context * width + (1 << 20))
    try:
        values = given if hasattr(given, "shape") else np.array(given)
    except (ValueError, TypeError):
        raise Refusal("prompt", f"should be rows of {width} numbers each") from None
    shape = tuple(values.shape)
    if len(shape) not in (2, 3) or shape[:-2] not in ((), (1,)) or shape[-1] != width:
        raise Refusal("prompt", f"should have the shape (tokens, {width}), but has {shape}")
    if shape[-2] > context:  # before anything is copied: a tensor can claim more rows than it stores
        raise too_long("prompt", f"has {shape[-2]} tokens", context)
    values = _as_array(values).reshape(-1, width)
    if not (np.abs(values) <= _LARGEST).all():
        raise Refusal("prompt", f"should hold finite numbers within ±{_LARGEST}")
    return np.array(values, np.float32, order="C")


def _as_array(values: Any) -> Any:
    if isinstance(values, np.ndarray) and values.dtype.kind in "fiu":
        return values
    if str(getattr(values, "layout", "")) == "torch.strided" and values.is_floating_point() and not values.is_meta:
        return values.detach().float().cpu().numpy()
    raise Refusal("prompt", "should be a dense matrix of real numbers")


def _unpack(text: str, most_bytes: int) -> object:
    try:
        import torch
    except ImportError:
        raise Refusal("prompt", f"needs PyTorch on the server; {install_hint('torch')}") from None
    try:
        packed = base64.b64decode(text, validate=True)
        with zipfile.ZipFile(io.BytesIO(packed)) as archive:
            if sum(entry.file_size for entry in archive.infolist()) > most_bytes:
                raise ValueError("it is larger than the context")
        tensor = torch.load(io.BytesIO(packed), map_location="cpu", weights_only=True)
        if not isinstance(tensor, torch.Tensor) or tensor.is_nested:
            raise ValueError(f"it holds a {type(tensor).__name__}")
    except Exception as error:  # the unpickler has no narrower type
        why = "it holds more than a tensor" if "weights_only" in str(error) else first_line(error)
        raise Refusal("prompt", f"should be the base64 of one tensor from torch.save: {why}") from None
    return tensor

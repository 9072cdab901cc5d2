"""Decodes a photo as people have it into upright RGB."""

from __future__ import annotations

import hashlib
import io
from typing import Any

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from ferrule.admission.media.fetch import BadMedium
from ferrule.core.errors import first_line

MOST_PIXELS = 64_000_000
_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF")  # some others make Pillow run a program


def content_hash(data: object) -> str:
    if isinstance(data, bytes):
        return hashlib.sha256(b"file:" + data).hexdigest()
    image = decode_image(data)
    return hashlib.sha256(b"pixels:%d:" % image.width + image.tobytes()).hexdigest()


def decode_image(data: Any) -> Image.Image:
    """From a file's bytes, a Pillow image or an array."""
    try:
        image = _opened(data)
        if not 0 < image.width * image.height <= MOST_PIXELS:
            raise BadMedium(f"has {image.width} x {image.height} pixels; the limit is {MOST_PIXELS}")
        return _as_rgb(ImageOps.exif_transpose(image))
    except BadMedium:
        raise
    except Image.DecompressionBombError:
        raise BadMedium(f"has more pixels than the limit of {MOST_PIXELS}") from None
    except UnidentifiedImageError:
        raise BadMedium(f"is damaged, or is none of {', '.join(_FORMATS)}") from None
    except Exception as error:  # each decoder has errors of its own
        raise BadMedium(f"is damaged: {first_line(error)}") from None


def _opened(data: Any) -> Image.Image:
    if isinstance(data, bytes):
        Image.init()
        return Image.open(io.BytesIO(data), formats=[name for name in _FORMATS if name in Image.OPEN])
    if isinstance(data, np.ndarray):
        return Image.fromarray(data)
    if not isinstance(data, Image.Image):
        raise BadMedium(f"should be a URL, a file's bytes, a Pillow image or an array, not a {type(data).__name__}")
    return data


def _as_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I;16"):  # Pillow would clip these to white
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if not image.has_transparency_data:
        return image.convert("RGB")
    return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA")).convert("RGB")

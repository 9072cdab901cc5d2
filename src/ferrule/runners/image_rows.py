"""How far a chunk's rows see, and where they stand, in a sequence with images."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from ferrule.core.request import ImageSpan
from ferrule.runners.protocol import Chunk


def mutual_image_cut_at(images: Sequence[ImageSpan], position: int) -> ImageSpan | None:
    return next((image for image in images if image.is_mutual and image.start < position < image.end), None)


def horizons(chunk: Chunk) -> NDArray[np.int64]:
    """The newest position that each row sees."""
    positions = np.arange(chunk.start, chunk.end)
    for image in chunk.images:
        if image.is_mutual:
            positions[max(0, image.start - chunk.start) : max(0, image.end - chunk.start)] = image.end - 1
    return positions


def coordinates(chunk: Chunk) -> NDArray[np.int64]:
    """Each row's time, height and width. Text advances on all three, and a grid takes the room of its longer side."""
    positions = np.arange(chunk.start, chunk.end)
    result, saved = positions[:, None].repeat(3, 1), 0
    for image in chunk.images:
        if image.columns and image.start < chunk.end:
            inside, count = (positions >= image.start) & (positions < image.end), image.end - image.start
            rows, columns = np.divmod(positions[inside] - image.start, image.columns)
            result[inside] = image.start - saved + np.stack([np.zeros_like(rows), rows, columns], 1)
            own = count - max(image.columns, count // image.columns)
            result[positions >= image.end] -= own
            saved += own
    return result

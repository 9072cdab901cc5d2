"""A scan or a photo. A TIFF may have many pages."""

from __future__ import annotations

import io
from collections.abc import Iterator

from PIL import Image, ImageOps, ImageSequence

from ferrule.readers.documents.arrangement import Phrase
from ferrule.readers.documents.limits import check_pages, check_pixels

_FORMATS = ("JPEG", "PNG", "TIFF", "WEBP", "GIF", "BMP")  # Pillow would hand some others to outside programs
_LOGO = 400  # pixels along the longer side
_ORIENTATION, _SIDEWAYS = 0x0112, (5, 6, 7, 8)  # in EXIF

Image.MAX_IMAGE_PIXELS = None  # this process reads only documents, under a limit of its own


def picture_parts(content: bytes, is_inline: bool) -> Iterator[PicturePage]:
    with Image.open(io.BytesIO(content), formats=_FORMATS) as image:
        has_pages = image.format == "TIFF"
        check_pages(getattr(image, "n_frames", 1) if has_pages else 1)
        for frame in ImageSequence.Iterator(image) if has_pages else [image]:
            check_pixels(*frame.size)
            if not is_inline or max(frame.size) > _LOGO:
                yield PicturePage(frame, is_inline)


class PicturePage:
    has_pictures = True

    def __init__(self, image: Image.Image, is_inline: bool) -> None:
        self._image, self.is_scanned = image, not is_inline
        self.phrases: list[Phrase] = []
        across, down = (float(each) for each in image.info.get("dpi", (0, 0)))
        # A fax has half as many lines to the inch as it has columns.
        self._size = (image.width, image.height * (across / down if across > 0 and 0.4 < down / across < 2.5 else 1))
        self.size = self._size[::-1] if image.getexif().get(_ORIENTATION) in _SIDEWAYS else self._size

    def picture(self, longest_side: int) -> Image.Image:
        image, scale = self._image, min(1, longest_side / max(self._size))
        width, height = (max(1, round(side * scale)) for side in self._size)
        image.draft(None, (width, height))  # a JPEG is then decoded at a smaller size
        if image.mode.startswith("I"):
            image = image.convert("I").point(lambda value: value / 256)
        if image.has_transparency_data:
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
        image = image.convert("L" if image.mode in ("1", "L", "I") else "RGB").resize((width, height))
        return ImageOps.exif_transpose(image).convert("RGB")

"""Photos as people have them decode to what people see."""

import numpy as np
import pytest
from PIL import Image

from ferrule.admission.media.fetch import BadMedium
from ferrule.admission.media.images import decode_image
from tests.pictures import disc, saved

GREY, RED = disc((90, 90, 90)), disc("red")


def rotated():
    exif = Image.Exif()
    exif[0x0112] = 6
    return saved(RED.rotate(90, expand=True), "JPEG", exif=exif, quality=95)


def with_black_behind_its_transparency():
    pixels = np.array(RED.convert("RGBA"))
    pixels[pixels[..., 1] == 255] = 0
    return Image.fromarray(pixels)


@pytest.mark.parametrize(
    ("content", "seen"),
    [
        (rotated(), RED),
        (saved(with_black_behind_its_transparency()), RED),
        (saved(with_black_behind_its_transparency(), "GIF"), RED),
        (saved(with_black_behind_its_transparency(), "WEBP", lossless=True), RED),
        (saved(RED, "WEBP"), RED),
        (saved(RED.convert("CMYK"), "JPEG", quality=95), RED),
        (saved(GREY.convert("L"), "JPEG"), GREY),
        (saved(Image.fromarray(np.array(GREY.convert("L"), np.uint16) * 257)), GREY),
        (np.array(RED), RED),
    ],
    ids=["exif", "alpha", "palette", "webp alpha", "webp", "cmyk", "grey", "16 bits", "array"],
)
def test_what_is_seen(content, seen):
    assert np.abs(np.array(decode_image(content), int) - np.array(seen)).mean() < 3


@pytest.mark.parametrize(
    ("content", "named"),
    [
        (b"", "damaged"),
        (saved(RED, "JPEG")[:900], "damaged"),
        (saved(RED, "EPS"), "none of JPEG"),
        (saved(Image.new("1", (9000, 9000))), "limit"),
        (saved(Image.new("1", (20000, 20000))), "limit"),
        (5, "should be"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_what_is_refused(content, named):
    with pytest.raises(BadMedium, match=named):
        decode_image(content)

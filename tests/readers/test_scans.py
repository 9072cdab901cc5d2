import io
import random
import shutil
from pathlib import Path

import pytest
from matplotlib import font_manager
from PIL import Image, ImageDraw, ImageFilter, ImageFont

from ferrule.readers.documents import page_cache, recognition
from ferrule.readers.documents.content import Unreadable
from tests.documents import TEXT_LINES, drawn, message, pasted, pdf, read, saved, scan, word_file, written

pytestmark = pytest.mark.full

SMALL = scan(pdf(["Total 159.00"])).crop((50, 40, 250, 100))


def lines_of(content):
    return [line for line in content.text.split("\n") if line]


def middle_of(content, words):
    (box,) = content.boxes(start := content.text.index(words), start + len(words))
    left, top, right, bottom = box.edges
    return pytest.approx(((left + right) / 2, (top + bottom) / 2), abs=0.03)


@pytest.mark.parametrize(
    ("degrees", "middle"),
    [(0, (0.72, 0.47)), (4, (0.71, 0.45)), (90, (0.47, 0.28)), (180, (0.28, 0.53)), (270, (0.53, 0.72))],
)
def test_a_scan_is_read_at_any_angle_with_its_places(degrees, middle):
    content = read(saved(scan().rotate(degrees, expand=True, fillcolor="white"), "PNG"))
    assert lines_of(content) == TEXT_LINES and middle_of(content, "159.00") == middle
    assert content.is_recognised and 0.8 < content.certainty(0, 7) < 1


def test_pictures_as_cameras_and_scanners_save_them():
    exif = Image.Exif()
    exif[0x0112] = 6
    clear = Image.new("RGBA", SMALL.size, "black")
    clear.putalpha(SMALL.convert("L").point(lambda value: 255 - value))
    deep = SMALL.convert("I").point(lambda value: value * 256).convert("I;16")
    for content in (
        saved(SMALL.rotate(90, expand=True), "JPEG", exif=exif),
        saved(SMALL.convert("CMYK"), "JPEG"),
        saved(clear, "PNG"),
        saved(deep, "PNG"),
    ):
        found = read(content)
        assert found.text == "Total 159.00" and found.boxes(0, 5)[0].edges[2] < 0.5


def test_each_page_of_a_tiff_is_read():
    content = read(saved(SMALL, "TIFF", save_all=True, append_images=[Image.new("1", (99, 99), 1), SMALL]))
    assert [box.page for box in content.boxes(0, 99)] == [1, 3]


def test_a_pdfs_scanned_page_is_read_beside_its_stamp():
    stamp = "Scanned on 13 May 2026 by the office's scanner, page 2 of 2"
    content = read(drawn(written(["Cover"]), pasted(scan(), written([stamp], top=20))))
    assert lines_of(content) == ["Cover", *TEXT_LINES, stamp]


def test_a_picture_in_a_word_file_or_an_email_is_read_and_a_logo_is_not():
    mail, large = message("Hello"), SMALL.resize((600, 180))
    for picture in (large, SMALL):
        mail.add_related(saved(picture, "PNG"), "image", "png", cid="<a>")
    pasted_in_word = word_file(lambda document: document.add_picture(io.BytesIO(saved(large, "PNG"))))
    assert read(mail.as_bytes()).text.endswith("Hello\n\nTotal 159.00")
    assert read(pasted_in_word).text.endswith("159.00\n\nTotal 159.00")


def test_what_is_not_legible_gives_no_text():
    noise = Image.frombytes("L", (200, 200), random.Random(0).randbytes(40_000))
    for picture in (scan().filter(ImageFilter.GaussianBlur(6)), noise):
        with pytest.raises(Unreadable, match=r"has no text|not legible"):
            read(saved(picture, "PNG"))


def test_a_script_that_the_recogniser_lacks_is_not_half_read():
    page, font = Image.new("L", (900, 160), 255), ImageFont.truetype(font_manager.findfont("DejaVu Sans"), 30)
    text = "Счёт на оплату 3308 от 13 мая 2026 года", "Покупатель: Иван Петров, 159"
    ImageDraw.Draw(page).text((20, 20), "\n".join(text), 0, font)
    with pytest.raises(Unreadable, match="a script that the recogniser lacks"):
        read(message(a_png=saved(page, "PNG")).as_bytes())


def test_a_page_is_recognised_once(tmp_path, monkeypatch):
    first = read(picture := saved(SMALL, "PNG"), cache=tmp_path / "pages")
    monkeypatch.setattr(recognition.Recogniser, "_read", None)
    again = read(picture, cache=tmp_path / "pages")
    assert again.text == first.text and (again.words == first.words).all()
    page_cache.forget(tmp_path / "pages")
    assert not list(tmp_path.iterdir())


def test_a_recognised_page_of_format_1_is_read(tmp_path):
    folder = shutil.copytree(Path(__file__).parent / "pages_format_1", tmp_path / "pages")
    assert read(saved(Image.new("L", (40, 40), 255), "PNG"), cache=folder).text == "Total 159.00"

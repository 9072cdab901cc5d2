import io
import random
import sys

import pytest
from PIL import Image
from reportlab.lib.pdfencrypt import StandardEncryption
from reportlab.pdfgen.canvas import Canvas

from ferrule import StartupError
from ferrule.readers.options import ReadOptions
from ferrule.readers.rows import open_rows
from tests.readers.reading import read, rows_of, texts

SCAN, STAMPED_SCAN = (None,), (None, "Scanned by an app")


def pdf(*pages, **options):
    """A page is its lines. None stands for an image that fills it."""
    canvas = Canvas(file := io.BytesIO(), (600, 800), **options)
    for page in pages:
        for number, line in enumerate(page):
            if line is None:
                canvas.drawInlineImage(Image.new("L", (8, 8), 200), 0, 0, 600, 800)
            else:
                canvas.drawString(50, 750 - 14 * number, line)
        canvas.showPage()
    canvas.save()
    return file.getvalue()


@pytest.mark.parametrize("name", ["a.pdf", "A.PDF", "download"])
def test_a_pdf_is_one_row(tmp_path, name):
    content = pdf(["Zoë paid €5", "for a well-", "known lamp"], [], ["Thanks"])
    assert texts(tmp_path, content, name) == ["Zoë paid €5\nfor a well-known lamp\n\nThanks"]


def test_a_pdf_that_opens_without_a_password_is_read(tmp_path):
    assert texts(tmp_path, pdf(["Hi"], encrypt=StandardEncryption("", "owner")), "a.pdf") == ["Hi"]


@pytest.mark.parametrize(
    ("content", "named"),
    [
        (pdf(SCAN, SCAN), "scanned"),
        (pdf(STAMPED_SCAN), "scanned"),
        (pdf(["Secret"], encrypt="password"), "encrypted"),
        (pdf(["Cut short"])[:300], "damaged"),
        (b"", "damaged"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_has_no_text_is_named_alone_and_in_a_folder(tmp_path, content, named):
    with pytest.raises(StartupError, match=rf"bad\.pdf is an? {named}"):
        read(tmp_path, content, "bad.pdf")
    (tmp_path / "good.pdf").write_bytes(pdf(["Fine"]))
    bad, good = rows_of(tmp_path)
    assert bad.place == "bad.pdf" and named in bad.fault and (good.text, good.fault) == ("Fine", None)


def test_scanned_pages_are_named_once_and_the_rest_is_read(tmp_path):
    (tmp_path / "a.pdf").write_bytes(pdf(["One"], SCAN, [], STAMPED_SCAN, [None, "Text over a background " * 3]))
    for path in (tmp_path / "a.pdf", tmp_path):
        with open_rows(str(path), ReadOptions()) as rows:
            assert list(rows) == list(rows) and next(iter(rows)).text.startswith("One")
            (notice,) = rows.source.notices
            assert "a.pdf" in notice and "[2, 4]" in notice


def test_a_large_pdf_in_a_folder_is_judged_by_its_text(tmp_path):
    (tmp_path / "a.pdf").write_bytes(pdf(["Hi"]) + b"%" + random.Random(0).randbytes(2_100_000).hex().encode())
    assert [row.text for row in rows_of(tmp_path)] == ["Hi"]


def test_a_missing_extra_is_named_and_installing_it_keeps_the_job(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "pypdfium2", None)
        with pytest.raises(StartupError, match=r"a\.pdf is a PDF.*\[pdf\]"):
            read(tmp_path, pdf(["Hi"]), "a.pdf")
        with open_rows(str(tmp_path), ReadOptions()) as before:
            assert ".[pdf]" in next(iter(before)).fault
    with open_rows(str(tmp_path), ReadOptions()) as after:
        assert after.source.sha256 == before.source.sha256

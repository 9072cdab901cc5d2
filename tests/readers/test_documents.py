"""Word files, email and web pages; and the child processes that read any document."""

import asyncio
import gzip
import io
import os
import re
import signal
import socket
import threading
import zipfile

import openpyxl
import psutil
import pytest
from docx.oxml import parse_xml
from docx.oxml.ns import nsdecls
from PIL import Image

from ferrule import Refusal, StartupError
from ferrule.readers.documents import limits
from ferrule.readers.documents.content import DocumentFile, Unreadable
from ferrule.readers.documents.pool import DocumentReaders
from ferrule.readers.options import ReadOptions
from ferrule.readers.rows import open_rows, with_documents_read
from tests.documents import TEXT_LINES, message, pdf, read, saved, web_page, word_file
from tests.readers.reading import rows_of, texts
from tests.support import eventually

SLOW = DocumentFile("slow.pdf", pdf(*[["A line of a few words"] * 20] * 1500))


def lines_of(content):
    return [line.replace("\t\t", "\t") for line in read(content).text.split("\n") if line]


def test_word_and_html_give_the_lines_and_cells_that_they_show():
    assert lines_of(word_file()) == lines_of(web_page()) == TEXT_LINES


def test_a_word_file_that_declares_no_prefix_for_links():
    source, copy = zipfile.ZipFile(io.BytesIO(word_file())), io.BytesIO()
    with zipfile.ZipFile(copy, "w") as archive:
        for name in source.namelist():
            part = source.read(name)
            archive.writestr(name, re.sub(rb' xmlns:r="[^"]*"', b"", part) if "header" in name else part)
    assert lines_of(copy.getvalue()) == TEXT_LINES


def test_words_hidden_deleted_and_raised_text():
    def change(document):
        line = document.add_paragraph("A <b> & $480")
        line.add_run("secret").font.hidden = True
        line.add_run("2").font.superscript = True
        for markup in (
            "<w:del {}><w:r><w:delText>old</w:delText></w:r></w:del>",
            "<w:ins {}><w:r><w:t>new</w:t></w:r></w:ins>",
        ):
            line._p.append(parse_xml(markup.format(nsdecls("w"))))
        document.sections[0].footer.paragraphs[0].text = "VAT 123"

    assert lines_of(word_file(change))[-2:] == ["A <b> & $480 ² new", "VAT 123"]


@pytest.mark.parametrize(
    ("page", "text"),
    [
        (
            "<style>.x {display: none !important}</style><p class=x>No</p><p hidden>No</p>Yes<script>no()</script>",
            "Yes",
        ),
        ("<body style='display:none'><span>48</span><span>.20</span><!-- no -->", "48.20"),
        ("$480<sup><a href='#n'>2</a></sup> on the 1<sup>st</sup>", "$480 ² on the 1st"),
        (
            "Name <input value=Ada><input type=hidden value=no><select><option>A<option selected>B</select>",
            "Name Ada B",
        ),
        ("<table><tr><td>a<td><td>c<tr><td>d<td>e<td>f</table>", "a\t\tc\nd\te\tf"),
        ("<div>" * 400 + "Deep", "Deep"),
    ],
    ids=range(6),
)
def test_a_web_page_gives_what_is_visible(page, text):
    assert read(page.encode(), "a.html").text == text


@pytest.mark.parametrize(
    ("head", "encoding"), [("", "utf-8"), ("", "cp1252"), ("", "utf-16"), ("<meta charset=iso-8859-2>", "iso-8859-2")]
)
def test_a_web_pages_encoding(head, encoding):
    assert read(f"{head}<p>Müller".encode(encoding), "a.html").text == "Müller"


def test_nothing_that_a_page_refers_to_is_loaded(tmp_path):
    (secret := tmp_path / "secret.css").write_text("p {display: none}")
    with socket.create_server(("127.0.0.1", 0)) as server:
        url = f"http://127.0.0.1:{server.getsockname()[1]}/a"
        links = "".join(f"<link rel=stylesheet href='{each}'>" for each in (url, secret))
        page = (
            f"<!doctype html>{links}<style>@import '{url}';</style><p>Hi<img src='{url}'><iframe src='{url}'></iframe>"
        )
        assert read(page.encode()).text == "Hi"
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


def test_an_email_has_its_headers_its_fullest_body_and_its_attachments():
    (book := openpyxl.Workbook()).active.append(["Lamp", 18.5])
    book.save(sheet := io.BytesIO())
    mail = message("Open this in a browser.")
    mail.add_alternative("<p>Total: 48.20&nbsp;€</p>", "html", charset="cp1252")
    mail.add_attachment(message("Earlier", b_pdf=pdf(["Inner"])))
    for name, content in {
        "c.xlsx": sheet.getvalue(),
        "d.txt": "Café".encode("cp1252"),
        "e.bin": bytes(range(9)) * 9,
    }.items():
        mail.add_attachment(content, "application", "octet-stream", filename=name)
    content, head = read(mail.as_bytes()), "From: Zoë <shop@example.org>\nSubject: Your order"
    assert content.text.replace("\xa0", " ").split("\n\n") == [
        *(head, "Total: 48.20 €", head, "Earlier", "Attachment: b.pdf", "Inner"),
        *("Attachment: c.xlsx", "Lamp\t18.5", "Attachment: d.txt", "Café", "Attachment: e.bin"),
    ]
    assert [box.page for box in content.boxes(0, 999)] == [1] and "'e.bin' is in no format" in content.warnings[0]


def nested(depth):
    return message(a_eml=nested(depth - 1)).as_bytes() if depth else message().as_bytes()


@pytest.mark.parametrize(
    ("name", "make", "cause"),
    [
        ("a.docx", lambda: word_file()[:-99], "damaged, or is not a Word file"),
        ("a.docx", lambda: b"\xd0\xcf\x11\xe0" + bytes(99), "encrypted Office file"),
        ("a.jpg", lambda: b"Not a picture", "damaged, or is not a picture"),
        ("a.png", lambda: saved(Image.new("1", (15_000, 15_000)), "PNG"), "million pixels"),
        ("a.eml", lambda: message(b_pdf=pdf(["Hi"], encrypt="x")).as_bytes(), "'b.pdf', which is an encrypted PDF"),
        ("a.eml", lambda: message(b_pdf=pdf(["Hi"])).as_bytes()[:-200], "incomplete email"),
        ("a.eml", lambda: b"Content-Type: application/pkcs7-mime\n\nAAAA", "encrypted"),
        ("a.eml", lambda: message(**{f"{each}_txt": b"x" for each in range(201)}).as_bytes(), "200 attachments"),
        ("a.eml", lambda: nested(10), "8 deep"),
        ("a.pdf", lambda: pdf(*[[]] * 2001), "2000 pages"),
        ("a.html", lambda: b"<div>" * 5000 + b"Deep", "nested too deeply"),
    ],
)
def test_what_cannot_be_read_is_named(name, make, cause):
    with pytest.raises(Unreadable, match=cause):
        read(make(), name)


def test_a_document_is_one_row_alone_and_in_a_folder_whatever_its_name(tmp_path):
    files = {"a": pdf(["Hi"]), "b.txt": message().as_bytes(), "c.html.gz": gzip.compress(b"Hi"), "d": word_file()}
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    (tmp_path / "e.pdf").touch()
    *good, bad = with_documents_read(rows_of(tmp_path, keep=["text"]))
    assert bad.fault.startswith("e.pdf is a damaged") and [row.kept["text"] for row in good] == [
        row.text for row in good
    ]
    for name, row in zip(files, good, strict=True):
        with open_rows(str(tmp_path / name), ReadOptions()) as rows:
            assert [each.text for each in with_documents_read(rows)] == [row.text] != [""]


def test_a_text_that_may_be_one_document_needs_its_format(tmp_path):
    with pytest.raises(StartupError, match="--format document"):
        texts(tmp_path, "\n".join(TEXT_LINES), "a.txt")
    assert [row.text for row in with_documents_read(rows_of(tmp_path / "a.txt", format="document"))] == [
        "\n".join(TEXT_LINES)
    ]
    assert len(rows_of(tmp_path / "a.txt", format="text")) == len(TEXT_LINES)
    assert len(texts(tmp_path, "Ada: 3 lamps\nBo: 2 chairs\n", "a.txt")) == 2


@pytest.fixture
def workers():
    earlier = psutil.Process().children()
    return lambda: [each for each in psutil.Process().children() if each not in earlier]


@pytest.mark.full
@pytest.mark.parametrize(("number", "cause"), [(signal.SIGSEGV, "crashed"), (signal.SIGALRM, "takes more than 60 s")])
def test_a_reader_that_crashes_or_hangs_costs_one_document(workers, number, cause):
    def strike():
        eventually(workers)
        os.kill(workers()[0].pid, number)

    threading.Thread(target=strike).start()
    with DocumentReaders(1) as readers:
        lost, next_one = readers.read_all([SLOW, DocumentFile("a.html", b"Hi")])
    assert cause in str(lost) and next_one.text == "Hi" and not workers()


@pytest.mark.full
def test_memory_and_time_are_capped_and_an_abort_ends_the_child(workers, monkeypatch):
    async def abandon(readers):
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(readers.read(SLOW), 0.5)
        eventually(lambda: not workers())

    with DocumentReaders(1) as readers:
        asyncio.run(abandon(readers))
    with DocumentReaders(1, most_seconds=0.5) as readers, pytest.raises(Refusal, match=r"more than 0\.5 s"):
        asyncio.run(readers.read(SLOW))
    monkeypatch.setattr(limits, "MOST_MEMORY", 1 << 20)
    with DocumentReaders(1) as readers, pytest.raises(Refusal, match="1 MB of memory"):
        asyncio.run(readers.read(SLOW))

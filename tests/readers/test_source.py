"""Encodings, binary files, limits, and inputs that change."""

import gzip
import os
import random

import pytest

from ferrule import StartupError
from ferrule.readers.options import ReadOptions
from ferrule.readers.rows import open_rows
from tests.readers.reading import read, texts

SHAPES = {"a.csv": "id,text\n1,{}\n", "a.txt": "\n{}\n", "a.jsonl": '\n{{"text": "{}"}}', "a.json": '[\n"{}"]'}
NOISE = random.Random(0).randbytes(3000)


@pytest.mark.parametrize("name", SHAPES)
@pytest.mark.parametrize(
    ("encoding", "text"),
    [("gbk", "水壶漏水了"), ("shift-jis", "こんにちは"), ("cp1251", "Мой заказ"), ("cp1250", "Příliš žluťoučký")],
)
def test_another_encoding_is_read_only_when_it_is_stated(tmp_path, name, encoding, text):
    content = SHAPES[name].format(text).encode(encoding)
    with pytest.raises(StartupError, match=r"not UTF-8.*--encoding"):
        read(tmp_path, content, name)
    assert texts(tmp_path, content, name, encoding=encoding) == [text]


@pytest.mark.parametrize("name", SHAPES)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-16-be", "cp1252"])
@pytest.mark.parametrize("text", ["Zoë", "café", "£25.00", "It\u2019s late", "Größe ändern", "Núñez", "Città è più"])
def test_unicode_and_western_files_need_no_flag(tmp_path, name, encoding, text):
    assert texts(tmp_path, SHAPES[name].format(text).encode(encoding), name) == [text]


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_the_first_accent_may_come_late(tmp_path, encoding):
    (path := tmp_path / "a.txt").write_text(("fine " * 9000 + "\n") * 60 + "José paid 5 €\n", encoding)
    with open_rows(str(path), ReadOptions()) as rows:
        assert list(rows)[-1].text == "José paid 5 €"
        assert ["Windows-1252" in notice for notice in rows.source.notices] == [True] * (encoding == "cp1252")


def test_a_wrong_encoding_is_named_with_its_line(tmp_path):
    with pytest.raises(StartupError, match="line 3001"):
        read(tmp_path, b"fine\n" * 3000 + "Привет\n".encode("cp1251"), "a.txt")
    with pytest.raises(StartupError, match=r"not utf-16.*--encoding"):
        read(tmp_path, "fine\n", "a.txt", encoding="utf-16")


@pytest.mark.parametrize("encoding", [None, "latin-1"])
@pytest.mark.parametrize("start", [b"", b"\x89PNG\r\n", b"\x7fELF", b"RIFF"])
def test_a_binary_file_is_refused_in_any_encoding(tmp_path, start, encoding):
    with pytest.raises(StartupError, match=r"not text|binary"):
        read(tmp_path, start + NOISE, "scan.txt", encoding=encoding)


def test_a_stray_control_character_is_still_text(tmp_path):
    assert texts(tmp_path, "a\0b\n\x1b[1mc\x0c d\n", "a.txt") == ["a\0b", "\x1b[1mc\x0c d"]


@pytest.mark.parametrize(
    ("content", "options", "named"),
    [
        (lambda: gzip.compress(b"a\n" * (1 << 20)) * 500, {}, "200 times its size"),
        (lambda: gzip.compress(b"a\n" * (1 << 20)), {"max_input_mb": 1}, "more than 1 MB.*--max-input-mb"),
        (lambda: b"a\n" * (1 << 20), {"max_input_mb": 1}, "more than 1 MB.*--max-input-mb"),
        (lambda: gzip.compress(NOISE.hex().encode())[:-20], {}, "incomplete gzip"),
        (lambda: gzip.compress(gzip.compress(b"a\n")), {}, "an archive"),
    ],
)
def test_limits_and_damage(tmp_path, content, options, named):
    with pytest.raises(StartupError, match=named):
        read(tmp_path, content(), "a.txt.gz", **options)


@pytest.mark.parametrize(
    "change",
    [
        lambda path: path.write_text("short\n"),
        lambda path: path.write_text("row\n" * 9001),
        lambda path: (path.write_text("new\n" * 9000), os.utime(path, (1, 1))),
        lambda path: path.unlink(),
    ],
    ids=["cut", "grown", "same size", "deleted"],
)
def test_no_row_comes_from_an_input_that_has_changed(tmp_path, change):
    (path := tmp_path / "a.txt").write_text("row\n" * 9000)
    with open_rows(str(path), ReadOptions()) as rows:
        reading = iter(rows)
        assert next(reading).text == "row"
        change(path)
        for each in (reading, iter(rows)):
            with pytest.raises(StartupError, match="changed while"):
                next(each)

import gzip
import os

import pytest

from ferrule import StartupError
from ferrule.readers.options import ReadOptions
from ferrule.readers.rows import open_rows
from tests.readers.reading import rows_of


@pytest.fixture
def folder(tmp_path):
    files = {"b.txt": b"\xef\xbb\xbfTwo\r\nlines\r\n", "a/c.md.gz": gzip.compress(b"One"), ".git/x": b"x", ".y": b"y"}
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(content)
    return tmp_path


def test_each_document_is_a_row_with_its_path(folder):
    assert [(row.kept, row.text) for row in rows_of(folder)] == [
        ({"path": "a/c.md.gz"}, "One"),
        ({"path": "b.txt"}, "Two\nlines"),
    ]


@pytest.mark.parametrize(
    ("make", "named"),
    [
        (lambda path: path.write_bytes(b"\x7fELF\2\1\1\0\0\0\0\0"), "binary"),
        (lambda path: path.write_bytes("Привет".encode("cp1251")), "--encoding"),
        (lambda path: path.write_bytes(b"x" * 1_000_001), "longer"),
        (lambda path: path.touch(), "nothing"),
        (lambda path: path.symlink_to(path.parent), "no plain file"),
        (lambda path: path.symlink_to("absent"), "no plain file"),
        (os.mkfifo, "no plain file"),
    ],
)
def test_a_file_that_is_no_text_fails_alone(folder, make, named):
    make(folder / "z")
    *good, bad = rows_of(folder)
    assert [row.fault for row in good] == [None, None] and bad.kept == {"path": "z"} and named in bad.fault


@pytest.mark.parametrize(
    "change", [lambda path: path.write_text("New"), os.unlink, lambda path: path.with_name("new").write_text("New")]
)
def test_a_change_is_noticed_and_makes_another_input(folder, change):
    with open_rows(str(folder), ReadOptions()) as before:
        change(folder / "b.txt")
        with pytest.raises(StartupError, match="changed while"):
            list(before)
    with open_rows(str(folder), ReadOptions()) as after:
        assert after.source.sha256 != before.source.sha256

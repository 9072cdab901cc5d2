"""An input file as bytes that stay the same while they are read, and as lines of text."""

from __future__ import annotations

import codecs
import gzip
import hashlib
import sys
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from io import BufferedIOBase
from pathlib import Path
from typing import IO, TextIO

from ferrule.core.errors import StartupError, first_line
from ferrule.readers.documents.kinds import HEAD
from ferrule.readers.encoding import WESTERN, detected_encoding, is_binary
from ferrule.readers.options import ReadOptions

LONGEST_ROW = 1_000_000  # characters
TOO_LONG = f"it is longer than {LONGEST_ROW} characters"
MEGABYTE = 1 << 20
ZIP_MARK, PDF_MARK = b"PK\x03\x04", b"%PDF-"
_GZIP_MARK = b"\x1f\x8b"
_ALWAYS_UNPACKED, _MOST_EXPANSION = 64 * MEGABYTE, 200
_UNDECODED = "\udcff"
codecs.register_error("ferrule-mark", lambda error: (_UNDECODED, getattr(error, "end", 0)))


class InputChanged(StartupError):
    def __init__(self, name: str) -> None:
        super().__init__(f"{name} changed while it was being read; work from a copy that nothing else writes.")


@dataclass(frozen=True)
class Line:
    number: int
    text: str  # with "\n" for any line ending
    fault: str | None = None


class Source:
    large_files_sha256 = None  # only a folder has such

    def __init__(self, name: str, path: Path, options: ReadOptions) -> None:
        self.name, self.path, self.options = name, path, options
        self.notices: list[str] = []
        self._stamp = _stamp(path)
        with path.open("rb") as file:
            self.head = file.read(HEAD)
            file.seek(0)
            self.sha256 = hashlib.file_digest(file, "sha256").hexdigest()

    @cached_property
    def encoding(self) -> str | None:
        """None if the user has to state it."""
        if self.options.encoding:
            return self.options.encoding
        if (encoding := detected_encoding(self.path)) == WESTERN:
            self.notices.append(
                f"{self.name} is not UTF-8, so it is read as Windows-1252; if that is wrong, give --encoding."
            )
        return encoding

    def check_unchanged(self) -> None:
        if _stamp(self.path) != self._stamp:
            raise InputChanged(self.name)

    def check_is_text(self) -> None:
        if self.head.startswith((PDF_MARK, ZIP_MARK, _GZIP_MARK)):
            raise StartupError(f"{self.name} is a PDF, a workbook or an archive, not text; check its name.")
        with self.text() as file:
            start = file.read(4096)
        if is_binary(start):
            raise StartupError(
                f"{self.name} is binary, or is not {self.encoding or 'UTF-8'}; "
                "save it as text, CSV, JSON or .xlsx, or give its --encoding, such as utf-16."
            )

    @contextmanager
    def text(self) -> Iterator[TextIO]:
        """Bytes that do not decode are marked, so that `undecoded` can name their line."""
        try:
            with self.path.open(encoding=self.encoding or "utf-8", errors="ferrule-mark") as file:
                yield file
        except UnicodeError as error:
            raise StartupError(f"{self.name} is not {self.encoding} ({error}); correct --encoding.") from None
        except OSError as error:
            raise unreadable(self.name, error) from None

    def undecoded(self, text: str, line: int) -> str | None:
        """In a known encoding, stray bytes cost only their row."""
        if (at := text.find(_UNDECODED)) < 0:
            return None
        if self.encoding:
            return f"it has bytes that are not {self.encoding}; check --encoding"
        line += text.count("\n", 0, at)
        raise StartupError(
            f"{self.name} is not UTF-8 (see line {line}); give its --encoding, such as gbk, shift-jis or cp1252."
        )

    def lines(self) -> Iterator[Line]:
        with self.text() as file:
            for number, text in enumerate(iter(partial(file.readline, LONGEST_ROW + 1), ""), 1):
                if len(text) > LONGEST_ROW:
                    while text and not text.endswith("\n"):
                        text = file.readline(MEGABYTE)
                    yield Line(number, "?\n", TOO_LONG)
                else:
                    # Files that were joined have marks in the middle, and DOS ended one with Ctrl-Z.
                    yield Line(number, text.lstrip("\ufeff").removesuffix("\x1a"), self.undecoded(text, number))


@contextmanager
def opened(name: str, options: ReadOptions, called: str | None = None) -> Iterator[Source]:
    """A pipe or a gzip file is first copied to disk, since its rows are counted and hashed before any is used."""
    with ExitStack() as stack:
        path, shown = Path(name), called or ("standard input" if name == "-" else name)
        try:
            if name == "-" or not path.is_file():
                given = sys.stdin.buffer if name == "-" else stack.enter_context(path.open("rb"))
                path = _spooled(_blocks(given), shown, options, stack)
            check_size(shown, path.stat().st_size, options)
            file = stack.enter_context(path.open("rb"))
            if file.peek().startswith(_GZIP_MARK):
                path = _spooled(_unpacked(file, shown), shown, options, stack)
            source = Source(shown, path, options)
        except OSError as error:
            raise unreadable(shown, error) from None
        yield source


def encoding_name(encoding: str) -> str:
    try:
        "".encode(encoding)
    except (LookupError, ValueError):
        raise StartupError(
            f"--encoding {encoding} is unknown; use a name such as utf-8, cp1252 or shift-jis."
        ) from None
    return codecs.lookup(encoding).name


def unreadable(name: str, error: OSError) -> StartupError:
    return StartupError(f"{name} cannot be read ({error.strerror}).")


def check_size(name: str, size: int, options: ReadOptions) -> None:
    if size > options.max_input_mb * MEGABYTE:
        raise StartupError(f"{name} holds more than {options.max_input_mb} MB; split it, or raise --max-input-mb.")


def check_expansion(name: str, packed: int, unpacked: int, advice: str) -> None:
    if unpacked > max(_ALWAYS_UNPACKED, packed * _MOST_EXPANSION):
        raise StartupError(f"{name} unpacks to more than {_MOST_EXPANSION} times its size; {advice}.")


def _blocks(file: IO[bytes] | BufferedIOBase) -> Iterator[bytes]:
    return iter(partial(file.read, MEGABYTE), b"")


def _unpacked(file: IO[bytes], name: str) -> Iterator[bytes]:
    try:
        with gzip.GzipFile(fileobj=file, mode="rb") as archive:
            for block in _blocks(archive):
                check_expansion(name, file.tell(), archive.tell(), "if you trust it, unpack it yourself")
                yield block
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise StartupError(f"{name} is a damaged or incomplete gzip file ({first_line(error)}).") from None


def _spooled(blocks: Iterator[bytes], name: str, options: ReadOptions, stack: ExitStack) -> Path:
    spool = stack.enter_context(tempfile.NamedTemporaryFile(prefix="ferrule-"))  # noqa: SIM115
    for block in blocks:
        check_size(name, spool.tell() + len(block), options)
        spool.write(block)
    spool.flush()
    return Path(spool.name)


def _stamp(path: Path) -> tuple[int, int, int] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns

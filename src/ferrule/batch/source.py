"""An input file as lines of text, in whatever encoding people saved it."""

from __future__ import annotations

import codecs
import hashlib
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from ferrule.core.errors import StartupError

LONGEST_ROW = 1_000_000  # characters
_BLOCK = 1 << 20
_MARKS = {codecs.BOM_UTF8: "utf-8-sig", codecs.BOM_UTF32_LE: "utf-32", codecs.BOM_UTF32_BE: "utf-32"}
_MARKS |= {codecs.BOM_UTF16_LE: "utf-16", codecs.BOM_UTF16_BE: "utf-16"}
_NOT_TEXT = {b"PK\x03\x04": "a workbook or an archive", b"\xd0\xcf\x11\xe0": "a workbook", b"%PDF-": "a PDF"}
_NOT_TEXT |= {b"\x1f\x8b": "compressed", b"PAR1\x15": "Parquet"}
_UNDECODED = "\udcff"
_BEYOND_ASCII = re.compile("[^\x00-\x7f\udc80-\udcff]")
codecs.register_error("ferrule-mark", lambda error: (_UNDECODED, getattr(error, "end", 0)))


@dataclass(frozen=True)
class Line:
    number: int
    text: str  # with "\n" for any line ending
    fault: str | None = None


@dataclass(frozen=True)
class Source:
    name: str
    path: Path
    encoding: str
    sha256: str

    def lines(self) -> Iterator[Line]:
        with self.path.open(encoding=self.encoding, errors="ferrule-mark") as file:
            for number, text in enumerate(iter(partial(file.readline, LONGEST_ROW + 1), ""), 1):
                if len(text) > LONGEST_ROW:
                    while text and not text.endswith("\n"):
                        text = file.readline(_BLOCK)
                    yield Line(number, "?\n", f"it is longer than {LONGEST_ROW} characters")
                else:
                    fault = f"it has bytes that are not {self.encoding}" if _UNDECODED in text else None
                    # Files that were joined have marks in the middle, and DOS ended one with Ctrl-Z.
                    yield Line(number, text.lstrip("\ufeff").removesuffix("\x1a"), fault)


@contextmanager
def opened(name: str, encoding: str | None) -> Iterator[Source]:
    """A pipe is first copied to disk, since its rows are counted and its hash is known before any is answered."""
    with ExitStack() as stack:
        try:
            path = Path(name)
            if name == "-" or not path.is_file():
                given = sys.stdin.buffer if name == "-" else stack.enter_context(path.open("rb"))
                spool = stack.enter_context(tempfile.NamedTemporaryFile(prefix="ferrule-"))
                shutil.copyfileobj(given, spool)
                spool.flush()
                path = Path(spool.name)
            with path.open("rb") as file:
                digest = hashlib.file_digest(file, "sha256").hexdigest()
            name = "standard input" if name == "-" else name
            source = Source(name, path, _named(encoding) if encoding else _encoding_of(path, name), digest)
        except OSError as error:
            raise StartupError(f"{name} cannot be read ({error.strerror}).") from None
        yield source


def _named(encoding: str) -> str:
    try:
        "".encode(encoding)
    except LookupError:
        raise StartupError(
            f"--encoding {encoding} is unknown; use a name such as utf-8, cp1252 or shift-jis."
        ) from None
    return codecs.lookup(encoding).name


def _encoding_of(path: Path, name: str) -> str:
    """Statistical detectors misread short files, and silently. This is certain, or else it says what it assumes."""
    with path.open("rb") as file:
        head = file.read(4096)
    if marked := next((encoding for mark, encoding in _MARKS.items() if head.startswith(mark)), None):
        return marked
    if kind := next((kind for mark, kind in _NOT_TEXT.items() if head.startswith(mark)), None):
        raise StartupError(f"{name} is {kind}, not text; save it as CSV or JSON Lines.")
    if head.count(0) > len(head) // 8:
        return "utf-16-le" if head[1::2].count(0) > head[::2].count(0) else "utf-16-be"
    whole = broken = 0
    with path.open(encoding="utf-8", errors="ferrule-mark") as text:
        for block in iter(partial(text.read, _BLOCK), ""):
            whole += len(block) - len(_BEYOND_ASCII.sub("", block))
            broken += block.count(_UNDECODED)
    if broken <= whole:
        return "utf-8"
    print(f"{name} is not UTF-8, so it is read as Windows-1252; if that is wrong, give --encoding.", file=sys.stderr)
    return "cp1252"

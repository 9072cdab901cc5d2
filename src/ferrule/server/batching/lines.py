"""A batch's input file, as its requests and the faults of its other lines."""

from __future__ import annotations

from collections.abc import Generator, Iterator
from functools import partial
from pathlib import Path

from ferrule.core.errors import Refusal, brief
from ferrule.core.types import Json
from ferrule.readers.encoding import detected_encoding
from ferrule.server.storage.batches import Line
from ferrule.server.wire import MAX_BODY_BYTES, parse_body, to_json

MAX_LINES = 1_000_000
_ID_CHARACTERS = 512
_PACKED = (b"\x1f\x8b", b"PK\x03\x04")  # how gzip and zip files start
_KEYS = ("custom_id", "method", "url", "body")
_LINES_AT_ONCE, _BYTES_AT_ONCE = 256, 256 << 10


def read_lines(path: Path, endpoint: str) -> Generator[Line]:
    """Lines are numbered as an editor does, and blank ones are skipped."""
    with path.open("rb") as raw:
        if raw.read(4).startswith(_PACKED):
            raise Refusal(None, "The input file is packed, or is a workbook; upload plain JSON Lines.")
    with path.open(encoding=detected_encoding(path) or "utf-8", errors="surrogateescape") as file:
        for number, text in enumerate(iter(partial(file.readline, MAX_BODY_BYTES + 1), ""), 1):
            if number > MAX_LINES:
                raise Refusal(None, f"The input file has more than {MAX_LINES} lines; split it.")
            if len(text) > MAX_BODY_BYTES:
                while text and not text.endswith("\n"):
                    text = file.readline(_BYTES_AT_ONCE)
                yield Line(number, fault=Refusal(None, f"The line is longer than {MAX_BODY_BYTES} characters."))
            # Files that were joined have marks in the middle, and DOS ended one with Ctrl-Z.
            elif text := text.lstrip("\ufeff").removesuffix("\x1a").strip():
                yield _read_line(number, text, endpoint)


def next_few(lines: Iterator[Line]) -> list[Line]:
    taken, size = list[Line](), 0
    while len(taken) < _LINES_AT_ONCE and size < _BYTES_AT_ONCE and (line := next(lines, None)):
        taken.append(line)
        size += len(line.body)
    return taken


def _read_line(number: int, text: str, endpoint: str) -> Line:
    custom_id = None
    try:
        request = _parsed(text)
        custom_id = _custom_id(request)
        return Line(number, custom_id, to_json(_body(request, endpoint)))
    except Refusal as fault:
        return Line(number, custom_id, fault=fault)


def _parsed(text: str) -> Json:
    try:
        return parse_body(bytearray(text.encode()))
    except UnicodeEncodeError:
        raise Refusal(None, "The line is not UTF-8; save the file as UTF-8 text.") from None
    except Refusal as refusal:
        why = refusal.reason.replace("The body", "The line", 1).replace("at line 1 column", "at column")
        raise Refusal(None, f"{why}. A batch is JSON Lines, with one whole object on each line.") from None


def _custom_id(request: Json) -> str | int:
    custom_id = request.get("custom_id")
    if (type(custom_id) is str or type(custom_id) is int) and 0 < len(str(custom_id)) <= _ID_CHARACTERS:
        return custom_id
    raise Refusal("custom_id", f"should be text of 1 to {_ID_CHARACTERS} characters, but is {brief(custom_id)}")


def _body(request: Json, endpoint: str) -> Json:
    if unknown := [key for key in request if key not in _KEYS and request[key] is not None]:
        raise Refusal(None, f"The line has the unknown key {brief(unknown[0])}; a request's fields go in its body.")
    for name, wanted in (("method", "POST"), ("url", endpoint)):
        if request.get(name) not in (None, wanted):
            raise Refusal(name, f"should be {wanted!r} in this batch, but is {brief(request[name])}")
    if not isinstance(body := request.get("body"), dict):
        raise Refusal("body", f"should be an object, but is {brief(body)}")
    if body.get("stream") is True:
        raise Refusal("stream", "cannot be honoured in a batch")
    return body

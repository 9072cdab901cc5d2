"""Tells a document's format by its first bytes and its name."""

from __future__ import annotations

import re
from pathlib import PurePath

PDF, PICTURE, WORD, MAIL, WEB = "pdf", "picture", "docx", "eml", "html"
HEAD = 4096  # the bytes that are looked at

# Formats that would otherwise pass for text or get a vague error, with what to do about each.
UNREAD = {
    "ole": "is an encrypted Office file, or an old one such as .doc or .msg; save it as .docx, .xlsx, .eml or PDF",
    "heic": "is a HEIC photo; save it as JPEG",
    "rtf": "is in Rich Text Format; save it as .docx or PDF",
    "mbox": "is a mailbox; save its messages as .eml files in a folder",
}
_MARKS = {
    PDF: rb"%PDF-",
    PICTURE: rb"\xff\xd8\xff|\x89PNG\r\n\x1a\n|II[*+]\0|MM\0[*+]|RIFF....WEBP|GIF8[79]a",
    WORD: rb"PK\x03\x04.*word/",
    "ole": rb"\xd0\xcf\x11\xe0",
    "heic": rb"....ftyp(hei[cx]|mif1)",
    "rtf": rb"\{\\rtf",
    "mbox": rb"From \S+ [^\n]*\d{4}\s*\n[\w-]+: ",
}
_SUFFIXES = {
    PDF: ".pdf",
    PICTURE: ".jpg .jpeg .png .tif .tiff .webp .gif .bmp",
    WORD: ".docx .docm",
    MAIL: ".eml .mht .mhtml",
    WEB: ".html .htm .xhtml",
}
_BY_SUFFIX = {suffix: kind for kind, suffixes in _SUFFIXES.items() for suffix in suffixes.split()}
_OPENINGS = {
    MAIL: rb"([\w-]+:[^\n]*\n|[ \t][^\n]*\n)*(MIME-Version|Message-ID|Return-Path|Delivered-To):",
    WEB: rb"\s*(<\?xml[^>]*>\s*)?<(!doctype html|html[\s>])",
}


def suffix_of(name: str) -> str:
    return PurePath(name.lower().removesuffix(".gz")).suffix


def kind_of(name: str, head: bytes = b"") -> str | None:
    """None for anything else, such as plain text or a table."""
    marked = next((kind for kind, mark in _MARKS.items() if re.match(mark, head, re.DOTALL)), None)
    named = _BY_SUFFIX.get(suffix_of(name))
    if (marked, named) == ("mbox", MAIL):  # some programs save one message so
        return MAIL
    start = head.removeprefix(b"\xef\xbb\xbf")
    return marked or named or next((kind for kind, each in _OPENINGS.items() if re.match(each, start, re.I)), None)

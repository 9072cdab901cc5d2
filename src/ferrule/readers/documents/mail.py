"""An email: its headers, its body and its attachments."""

from __future__ import annotations

import email
import email.policy
import mimetypes
from collections.abc import Iterator
from email.message import EmailMessage
from typing import Any

from ferrule.readers.documents.content import Unreadable
from ferrule.readers.documents.limits import DEEPEST
from ferrule.readers.documents.parts import Attachment
from ferrule.readers.encoding import decoded

_HEADERS = ("From", "To", "Cc", "Date", "Subject")
_ENCRYPTED = ("multipart/encrypted", "application/pkcs7-mime", "application/x-pkcs7-mime")
_CLUTTER = ("signature", "pgp-keys", "css", "javascript")  # the ends of content types
_CUT = (email.errors.CloseBoundaryNotFoundDefect, email.errors.StartBoundaryNotFoundDefect)


def mail_parts(content: bytes) -> Iterator[str | Attachment]:
    message = email.message_from_bytes(content.removeprefix(b"\xef\xbb\xbf").lstrip(), policy=email.policy.default)
    return _of_message(message, 0)


def _of_message(message: EmailMessage, depth: int) -> Iterator[str | Attachment]:
    yield "\n".join(f"{name}: {value}" for name in _HEADERS for value in message.get_all(name, ()))
    yield from _of_part(message, depth)


def _of_part(part: Any, depth: int) -> Iterator[str | Attachment]:
    kind, name = part.get_content_type(), part.get_filename()
    if depth > 3 * DEEPEST:  # a forwarded message takes up to three levels
        raise Unreadable(f"has attachments that are nested more than {DEEPEST} deep")
    if kind in _ENCRYPTED:
        raise Unreadable("is an encrypted or sealed email; save an opened copy")
    if any(isinstance(defect, _CUT) for defect in part.defects):
        raise Unreadable("is an incomplete email; save it again")
    if kind == "message/rfc822":
        yield from _of_message(part.get_payload(0), depth + 1)
    elif part.is_multipart():
        children = part.get_payload()
        if kind == "multipart/alternative":  # the last is the fullest, and the plain one may only point to it
            bodies = [each for each in children if each.get_body(("html", "plain")) is not None]
            children = bodies[-1:] + [each for each in children if each not in bodies]
        for child in children:
            yield from _of_part(child, depth + 1)
    elif not kind.endswith(_CLUTTER):
        content, charset = part.get_payload(decode=True) or b"", part.get_content_charset()
        if name and part.get_content_maintype() == "text":
            yield f"Attachment: {name}"
        if kind == "text/html":
            from ferrule.readers.documents.web import web_text  # a plain email needs no extra

            yield web_text(content, charset)
        elif part.get_content_maintype() == "text":
            yield decoded(content, charset)
        else:
            is_embedded = ("Content-ID" in part or "Content-Location" in part) and not part.is_attachment()
            is_inline = is_embedded and part.get_content_maintype() in ("image", "font")
            yield Attachment(name or f"unnamed{mimetypes.guess_extension(kind) or ''}", content, is_inline)

"""Keeps what was recognised on each page, so that a job which resumes does not do that again."""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import TypeAdapter

from ferrule.readers.documents.arrangement import Phrase

if TYPE_CHECKING:
    from PIL.Image import Image

_SUFFIX = ".page-1.json"  # with the format's version; a file of another is not looked at
_PHRASES = TypeAdapter(list[Phrase])


def remembered(
    folder: Path | None, picture: Image, size: tuple[float, float], recognise: Callable[[], list[Phrase]]
) -> list[Phrase]:
    if folder is None:
        return recognise()
    path = folder / (hashlib.sha256(repr((size, picture.size)).encode() + picture.tobytes()).hexdigest() + _SUFFIX)
    with suppress(OSError, ValueError):  # a crash may have cut it
        return _PHRASES.validate_json(path.read_bytes())
    phrases = recognise()
    with suppress(OSError):
        folder.mkdir(0o700, exist_ok=True)
        path.write_bytes(_PHRASES.dump_json(phrases))
    return phrases


def forget(folder: Path) -> None:
    """Removes only what `remembered` has written."""
    with suppress(OSError):
        for path in (own := list(folder.glob(f"*{_SUFFIX}"))):
            path.unlink()
        if own:
            folder.rmdir()

"""A report's file."""

from __future__ import annotations

import base64
import hashlib
import json
import os
from collections.abc import Iterable, Sequence
from pathlib import Path

import jinja2

from ferrule.batch.files import OutputFiles, has_content
from ferrule.batch.report.cards import Deck
from ferrule.core.errors import StartupError

_FOLDER = Path(__file__).parent
_MARK = b'<meta name="generator" content="Ferrule">'


class Page:
    """Making one changes no file, and raises if the report could not be written at the end of the job."""

    def __init__(self, name: str, inputs: Iterable[os.stat_result], output: str = "-") -> None:
        self.path = Path(name)
        if self.path.suffix.lower() not in (".html", ".htm"):
            raise StartupError(f"The report is a web page, so {name} should end in .html.")
        if self.path.resolve() == Path(output).resolve():
            raise StartupError(f"{name} is the output too; choose another name for the report.")
        self._output = None if output == "-" else Path(output)
        OutputFiles(self.path).check_apart_from(inputs)
        self._check_is_free()

    def write(
        self, *, title: str, summary: Sequence[str], notices: Sequence[str], heading: str, deck: Deck, **figures: object
    ) -> None:
        """`figures` are the `tables` and `plots` of an evaluation."""
        loader = jinja2.FileSystemLoader(_FOLDER)
        template = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True).get_template("page.html")
        script, style = _joined("record.js", "cards.js"), _joined("style.css", "record.css")
        texts = {"title": title, "summary": summary, "notices": notices, "heading": heading}
        sources = {"script": script, "style": style, "script_hash": _hash(script), "style_hash": _hash(style)}
        sources["pictures"] = json.dumps(deck.pictures()).replace("<", "\\u003c")
        try:
            if self._output and self._output.is_file() and not self.path.exists():
                OutputFiles(self._output).create(self.path)
            with self.path.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
                file.writelines(template.generate(texts | sources | figures, cards=deck.encoded(), count=deck.count))
        except OSError as error:
            raise StartupError(f"{self.path} cannot be written ({error.strerror}).") from None

    def _check_is_free(self) -> None:
        folder = self.path.resolve().parent
        if not folder.is_dir():
            raise StartupError(f"{self.path} cannot be written, since there is no folder {self.path.parent}.")
        if self.path.is_dir() or not os.access(self.path if self.path.exists() else folder, os.R_OK | os.W_OK):
            raise StartupError(f"{self.path} cannot be written; choose another name for the report.")
        if has_content(self.path):
            with self.path.open("rb") as file:
                if _MARK not in file.read(200):
                    raise StartupError(f"{self.path} exists, and is no report; move it, or choose another name.")


def _joined(*names: str) -> str:
    return "".join((_FOLDER / name).read_text(encoding="utf-8") for name in names)


def _hash(source: str) -> str:
    return base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()

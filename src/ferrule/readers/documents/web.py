"""The text that a web page shows. Nothing that it refers to is loaded."""

from __future__ import annotations

import re

import css_inline
import lxml.html
from inscriptis.css_profiles import STRICT_CSS_PROFILE
from inscriptis.html_engine import Inscriptis
from inscriptis.model.config import ParserConfig
from w3lib.encoding import html_to_unicode

from ferrule.readers.documents.content import raised, tidied

_CELL = "\ufdd0"  # no character, so no page has it
_HIDDEN = re.compile(r"(?<![\w-])(display\s*:\s*none|visibility\s*:\s*hidden)", re.IGNORECASE)
_UNSHOWN = "//input[@type='hidden' or @type='password'] | //svg//title | //iframe"


def web_text(content: bytes, charset: str | None = None) -> str:
    header = charset and f"text/html; charset={charset}"
    _, source = html_to_unicode(header, content)
    # So that the page's own style sheets hide what they should.
    inlined = css_inline.inline(source.replace(_CELL, ""), link_tags="remove", media_type="screen")
    parser = lxml.html.HTMLParser(encoding="utf-8", huge_tree=True)
    page = lxml.html.document_fromstring(inlined.encode(), parser)
    if any("depth" in each.message for each in parser.error_log):  # the rest would be lost
        raise RecursionError
    # A page that hides its whole body shows it by a script.
    hidden = [each for each in page.xpath("//body//*[@style]") if _HIDDEN.search(each.get("style"))]
    for element in dict.fromkeys([*hidden, *page.xpath(_UNSHOWN)]):
        element.drop_tree()
    for element in page.iter("html", "body"):
        element.attrib.clear()
    for element in list(page.iter("table", "tr", "td", "th", "caption", "sup", "input", "select")):
        _simplify(element)
    text = Inscriptis(page, ParserConfig(css=STRICT_CSS_PROFILE)).get_text().replace("\xad", "")
    return tidied(re.sub(rf"(?<!\s)\s*{_CELL}\s*|{_CELL}\s*", "\t", text))


def _simplify(element: lxml.html.HtmlElement) -> None:
    """Inscriptis would pad a table's cells with spaces, and set those of several lines side by side."""
    if element.tag in ("table", "tr", "caption"):
        element.tag = "div"
    elif element.tag in ("td", "th"):
        element.tag, element.tail = "span", _CELL if element.getnext() is not None else None
    else:
        text = raised(element.text_content()) if element.tag == "sup" else f" {_entered(element)} "
        element.clear(keep_tail=True)
        element.tag, element.text = "span", text


def _entered(field: lxml.html.HtmlElement) -> str:
    if field.tag == "select":
        chosen = field.xpath(".//option[@selected]") or field.xpath(".//option")[:1]
        return ", ".join(each.text_content() for each in chosen)
    if field.get("type") in ("checkbox", "radio"):
        return "☒" if "checked" in field.attrib else "☐"
    return str(field.get("value", ""))

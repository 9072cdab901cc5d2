"""String formats: the texts that are written for each, and the outline beyond which no validator accepts one."""

from __future__ import annotations

from functools import cache, lru_cache
from typing import Any, NamedTuple

from ferrule.constraints.regex.search import shortest
from ferrule.constraints.regex.syntax import PatternError
from ferrule.constraints.regex.terms import Term, both, chain, literal
from ferrule.constraints.regex.translate import matching, searching

_BY_FOUR = "(0[48]|[2468][048]|[13579][26])"
_YEAR = "([1-9][0-9]{3}|0[1-9][0-9]{2}|00[1-9][0-9]|000[1-9])"
_DAY = "((0[1-9]|1[0-2])-(0[1-9]|1[0-9]|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)"
_DATE = f"({_YEAR}-{_DAY}|([0-9]{{2}}{_BY_FOUR}|{_BY_FOUR}00)-02-29)"
_CLOCK = "([01][0-9]|2[0-3]):[0-5][0-9]"
_SECONDS = r":[0-5][0-9](\.[0-9]{1,9})?"
_OFFSET = f"(Z|[+-]{_CLOCK})"
_TIME = _CLOCK + _SECONDS + _OFFSET
_LOCAL_TIME = f"{_CLOCK}({_SECONDS})?"
_N = "[0-9]{1,6}"
_S = r"[0-9]{1,9}(\.[0-9]{1,9})?S"
_HOURS = f"T({_N}H({_N}M)?({_S})?|{_N}M({_S})?|{_S})"
_DURATION = f"P(({_N}Y({_N}M)?({_N}D)?|{_N}M({_N}D)?|{_N}D)({_HOURS})?|{_HOURS}|{_N}W)"

_OCTET = "(25[0-5]|2[0-4][0-9]|1[0-9]{2}|[1-9]?[0-9])"
_IPV4 = rf"{_OCTET}(\.{_OCTET}){{3}}"
_HEX = "[0-9a-fA-F]"


def _hex_groups(most: int) -> str:
    return f"({_HEX}{{1,4}}(:{_HEX}{{1,4}}){{0,{most - 1}}})?" if most else ""


def _before_ipv4(most: int) -> str:
    return f"({_HEX}{{1,4}}:){{0,{most}}}{_IPV4}"


_IPV6 = "|".join(
    [
        f"({_HEX}{{1,4}}:){{6}}({_HEX}{{1,4}}:{_HEX}{{1,4}}|{_IPV4})",
        *(f"{_hex_groups(n)}::{_hex_groups(7 - n)}" for n in range(8)),
        *(f"{_hex_groups(n)}::{_before_ipv4(5 - n)}" for n in range(6)),
    ]
)
_PORT = "([0-9]{1,4}|[1-5][0-9]{4}|6[0-4][0-9]{3}|65[0-4][0-9]{2}|655[0-2][0-9]|6553[0-5])"
_ESCAPE = f"%{_HEX}{{2}}"
# The insides of character classes. Those beyond ASCII are for the international formats.
_WIDE_LETTERS = r"\xc0-\xd6\xd8-\xf6\xf8-\u1fff\u3005\u3041-\u30ff\u3400-\u9fff\ua000-\ud7ff\U00020000-\U0003fffd"
_WIDE_TEXT = r"\xa1-\ud7ff\uf900-\ufdcf\ufdf0-\uffef\U00010000-\U0001fffd\U00020000-\U0002fffd\U00030000-\U0003fffd"
_SAFE = "a-zA-Z0-9._~!$&'()*+,;="


def _label(letters: str, first: str = "0-9") -> str:
    return f"[a-zA-Z{letters}{first}]([a-zA-Z0-9{letters}-]{{0,61}}[a-zA-Z0-9{letters}])?"


def _host(letters: str) -> str:
    """A last label that is a number would be read as part of an address."""
    last = f"([1-9][0-9]{{0,15}})?{_label(letters + '_', first='')}"
    return rf"(({_label(letters + '_')}\.)*{last}\.?|{_IPV4})"


def _email(letters: str) -> str:
    atom = f"[a-zA-Z0-9{letters}_%+'!#$&*/=?^`{{|}}~-]+"
    domain = rf"({_label(letters)}\.){{1,8}}([a-zA-Z{letters}]{{2,24}}|xn--[a-z0-9]{{2,20}})|localhost"
    return rf"(?=[^@]{{1,64}}@){atom}(\.{atom})*@({domain})"


class _Links(NamedTuple):
    web: str
    absolute: str
    reference: str


def _links(letters: str, text: str) -> _Links:
    safe = _SAFE + text
    segment = f"([{safe}:@-]|{_ESCAPE})"
    rest = rf"(/{segment}*)*(\?({segment}|[/?])*)?(#({segment}|[/?])*)?"
    authority = rf"//(([{safe}:-]|{_ESCAPE})+@)?({_host(letters)}|\[({_IPV6})\])(:{_PORT})?"
    scheme = "[a-zA-Z][a-zA-Z0-9+.-]*:"
    hostless = f"(?!(?i:https?|wss?|ftp):){scheme}(/?{segment}+|//(?=/)|(?=\\?))"  # mailto:a, file:///a, magnet:?a
    absolute = f"({scheme}{authority}|{hostless}){rest}"
    relative = f"({authority}|(?!//)([{safe}@-]|{_ESCAPE})*){rest}"
    return _Links(f"https?:{authority}{rest}", absolute, f"{absolute}|{relative}")


_URI, _IRI = _links("", ""), _links(_WIDE_LETTERS, _WIDE_TEXT)
_VARIABLE = r"\w+(\.\w+)*(\*|:[1-9][0-9]{0,3})?"
_POINTER = "(/([^/~]|~[01])*)*"


def _uuid(version: str = _HEX, variant: str = _HEX) -> str:
    return f"{_HEX}{{8}}-{_HEX}{{4}}-{version}{_HEX}{{3}}-{variant}{_HEX}{{3}}-{_HEX}{{12}}"


class Format(NamedTuple):
    written: str
    loss: str | None = None  # what that leaves out
    outline: str | None = None  # with one, a text can be shown not to have the format


_DATE_OUTLINE, _CLOCK_OUTLINE = "[0-9]{4}-[0-9]{2}-[0-9]{2}", "[0-9]{2}:[0-9]{2}"
_TIME_OUTLINE = f"{_CLOCK_OUTLINE}:[0-9.]+([Zz]|[+-]{_CLOCK_OUTLINE})"
_EMAIL_OUTLINE = r'("[^\n]*"|[^ @:"]+)@[^ @]+'
_LINK_OUTLINE = "[a-zA-Z][a-zA-Z0-9+.-]*:[^ ]*"
_HOST_OUTLINE = "[^ :/@]+"
_TIME_LOSS = "a time has a UTC offset, capital letters, at most 9 decimals and no leap second"
_EMAIL_LOSS = "the name is not quoted, and the domain is localhost or has a dot"
_HOST_LOSS = "the host is an IP address, or a name of letters, digits, - and _ that does not end in a number"

WEB_URL = "web-url"
FORMATS = {
    "date": Format(_DATE, outline=_DATE_OUTLINE),
    "time": Format(_TIME, _TIME_LOSS, _TIME_OUTLINE),
    "date-time": Format(f"{_DATE}T{_TIME}", _TIME_LOSS, f"{_DATE_OUTLINE}[Tt ]{_TIME_OUTLINE}"),
    "duration": Format(
        _DURATION, "it has no sign, and only seconds have decimals or more than 6 digits", "[+-]?P[0-9A-Z.,:+-]+"
    ),
    "email": Format(_email(""), f"it is ASCII, {_EMAIL_LOSS}", _EMAIL_OUTLINE),
    "idn-email": Format(_email(_WIDE_LETTERS), _EMAIL_LOSS, _EMAIL_OUTLINE),
    "name-email": Format(rf"{_email('')}|[\w{_WIDE_LETTERS}'-]+( [\w{_WIDE_LETTERS}'-]+)* <{_email('')}>", _EMAIL_LOSS),
    "hostname": Format(f"(?=.{{1,253}}$){_host('')}", _HOST_LOSS, _HOST_OUTLINE),
    "idn-hostname": Format(f"(?=.{{1,253}}$){_host(_WIDE_LETTERS)}", _HOST_LOSS, _HOST_OUTLINE),
    "ipv4": Format(_IPV4, outline=r"[0-9]+(\.[0-9]+){3}"),
    "ipv6": Format(_IPV6, outline="[0-9a-fA-F]*:[0-9a-fA-F:.]+"),
    "ipvanyaddress": Format(f"{_IPV4}|{_IPV6}"),
    "uri": Format(_URI.absolute, _HOST_LOSS, _LINK_OUTLINE),
    "iri": Format(_IRI.absolute, _HOST_LOSS, _LINK_OUTLINE),
    "uri-reference": Format(_URI.reference, _HOST_LOSS),
    "iri-reference": Format(_IRI.reference, _HOST_LOSS),
    WEB_URL: Format(_URI.web, f"as for Pydantic's HttpUrl, the scheme is http or https; {_HOST_LOSS}", _LINK_OUTLINE),
    "uri-template": Format(
        rf"([a-zA-Z0-9._~!$&()*+,;=:@/?#\[\]{_WIDE_TEXT}-]|{_ESCAPE}|\{{[+#./;?&]?{_VARIABLE}(,{_VARIABLE})*\}})*",
        "a variable's name has only letters, digits, _ and dots",
    ),
    "uuid": Format(_uuid(), outline=f"(urn:uuid:)?{_uuid()}"),
    **{f"uuid{version}": Format(_uuid(str(version), "[89abAB]")) for version in range(1, 9)},
    "json-pointer": Format(_POINTER),
    "relative-json-pointer": Format(f"(0|[1-9][0-9]*)(#|{_POINTER})"),
    "regex": Format(
        r"\^?(([\w ./:@,=-]|\\[dws.]|\[\^?(a-z|A-Z|0-9|[_.])+\])[*+?]?|\|)*\$?",
        "only regular expressions without groups or counts are written",
    ),
    "base64": Format("([A-Za-z0-9+/]{4})*([A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?"),
}
_LOCAL = {"time": _LOCAL_TIME, "date-time": f"{_DATE}[T ]{_LOCAL_TIME}"}
_LOCAL_OUTLINES = {"time": f"{_CLOCK_OUTLINE}[^ ]*", "date-time": f"{_DATE_OUTLINE}[Tt ]{_CLOCK_OUTLINE}[^ ]*"}
_LOCAL_LOSS = "the pattern describes a local time, so it wins over the UTC offset that the format demands"


def format_of(schema: dict[str, Any]) -> Format | None:
    """None for a format that is only an annotation."""
    name, parts = schema["format"], schema.get("allOf")
    if not isinstance(name, str):
        return None
    if name in _LOCAL:
        patterns = (
            each.get("pattern")
            for each in [schema, *(parts if isinstance(parts, list) else ())]
            if isinstance(each, dict)
        )
        if any(isinstance(each, str) and _describes_local_time(name, each) for each in patterns):
            return Format(f"{_LOCAL[name]}{_OFFSET}?", _LOCAL_LOSS, _LOCAL_OUTLINES[name])
    return FORMATS.get(name)


def is_local_time(form: Format) -> bool:
    return form.loss == _LOCAL_LOSS


@lru_cache(256)
def _describes_local_time(name: str, pattern: str) -> bool:
    """A pattern that lets anything follow the time, as `^2024-` does, says nothing of offsets."""
    try:
        term, local = searching(pattern), term_of(_LOCAL[name])
    except PatternError:
        return False
    return shortest(both(term, local)) is not None and shortest(both(term, chain(local, literal("?")))) is None


@cache
def term_of(pattern: str) -> Term:
    """For this module's own patterns, which are few and slow to translate."""
    return matching(pattern)

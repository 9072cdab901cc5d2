"""String formats. Each holds only texts that JSON Schema's validators and Pydantic both accept."""

from __future__ import annotations

from functools import cache

from ferrule.constraints.regex.terms import Term
from ferrule.constraints.regex.translate import matching

_BY_FOUR = "(0[48]|[2468][048]|[13579][26])"
_YEAR = "([1-9][0-9]{3}|0[1-9][0-9]{2}|00[1-9][0-9]|000[1-9])"
_DAY = "((0[1-9]|1[0-2])-(0[1-9]|1[0-9]|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)"
_DATE = f"({_YEAR}-{_DAY}|([0-9]{{2}}{_BY_FOUR}|{_BY_FOUR}00)-02-29)"
_CLOCK = "([01][0-9]|2[0-3]):[0-5][0-9]"
_TIME = rf"{_CLOCK}:[0-5][0-9](\.[0-9]{{1,9}})?(Z|[+-]{_CLOCK})"
_N = "[0-9]{1,6}"
_HOURS = f"T({_N}H({_N}M({_N}S)?)?|{_N}M({_N}S)?|{_N}S)"
_DURATION = f"P(({_N}D|{_N}M({_N}D)?|{_N}Y({_N}M({_N}D)?)?)({_HOURS})?|{_HOURS}|{_N}W)"

_OCTET = "(25[0-5]|2[0-4][0-9]|1[0-9]{2}|[1-9]?[0-9])"
_IPV4 = rf"{_OCTET}(\.{_OCTET}){{3}}"
_HEX = "[0-9a-fA-F]"


def _hex_groups(most: int) -> str:
    return f"({_HEX}{{1,4}}(:{_HEX}{{1,4}}){{0,{most - 1}}})?" if most else ""


_IPV6 = "|".join(
    [f"{_HEX}{{1,4}}(:{_HEX}{{1,4}}){{7}}", *(f"{_hex_groups(n)}::{_hex_groups(7 - n)}" for n in range(8))]
)
_LABEL_TAIL = "(-?[a-zA-Z0-9]){0,31}"
_LABEL = f"[a-zA-Z0-9]{_LABEL_TAIL}"
_HOST = rf"(({_LABEL}\.){{0,6}}[a-zA-Z]{_LABEL_TAIL}|{_IPV4})"
_PORT = "([0-9]{1,4}|[1-5][0-9]{4}|6[0-4][0-9]{3}|65[0-4][0-9]{2}|655[0-2][0-9]|6553[0-5])"
_ESCAPE = f"%{_HEX}{{2}}"
_SAFE = "a-zA-Z0-9._~!$&'()*+,;="
_SEGMENT = f"([{_SAFE}:@-]|{_ESCAPE})"
_PATH = f"(/{_SEGMENT}*)*"
_QUERY = rf"(\?({_SEGMENT}|[/?])*)?(#({_SEGMENT}|[/?])*)?"
_AUTHORITY = rf"//(([{_SAFE}:-]|{_ESCAPE})+@)?({_HOST}|\[({_IPV6})\])(:{_PORT})?"
_WEB_URL = f"https?:{_AUTHORITY}{_PATH}{_QUERY}"
_SCHEME = "[a-z][a-z0-9+.-]*:"
_URI = f"({_SCHEME}{_AUTHORITY}|file://(?=/)|(?!(https?|wss?|ftp|file):){_SCHEME}{_SEGMENT}+){_PATH}{_QUERY}"
_REFERENCE = f"{_URI}|({_AUTHORITY}|(?!//)([{_SAFE}@-]|{_ESCAPE})*){_PATH}{_QUERY}"
_ATOM = "[a-zA-Z0-9_%+'-]+"
_RESERVED = r"(?!.*\.(?i:arpa|invalid|local|localhost|onion|test)$)"
_EMAIL = rf"{_RESERVED}(?=[^@]{{1,64}}@){_ATOM}(\.{_ATOM})*@({_LABEL}\.){{1,4}}[a-zA-Z]{{2,24}}"
_POINTER = "(/([^/~]|~[01])*)*"


def _uuid(version: str = _HEX, variant: str = _HEX) -> str:
    return f"{_HEX}{{8}}-{_HEX}{{4}}-{version}{_HEX}{{3}}-{variant}{_HEX}{{3}}-{_HEX}{{12}}"


WEB_URL = "web-url"
_FORMATS = {
    "date": _DATE,
    "time": _TIME,
    "date-time": f"{_DATE}T{_TIME}",
    "duration": _DURATION,
    **dict.fromkeys(["email", "idn-email", "name-email"], _EMAIL),
    **dict.fromkeys(["hostname", "idn-hostname"], f"(?=.{{1,253}}$){_HOST}"),
    "ipv4": _IPV4,
    "ipv6": _IPV6,
    "ipvanyaddress": f"{_IPV4}|{_IPV6}",
    **dict.fromkeys(["uri", "iri"], _URI),
    **dict.fromkeys(["uri-reference", "iri-reference"], _REFERENCE),
    WEB_URL: _WEB_URL,
    "uri-template": rf"([a-zA-Z0-9._~!$&()*+,;=:@/?#-]|{_ESCAPE}|\{{[+#./;?&]?\w+\*?(,\w+\*?)*\}})*",
    "uuid": _uuid(),
    **{f"uuid{version}": _uuid(str(version), "[89abAB]") for version in range(1, 9)},
    "json-pointer": _POINTER,
    "relative-json-pointer": f"(0|[1-9][0-9]*)(#|{_POINTER})",
    "regex": r"\^?(([\w ./:@,=-]|\\[dws.]|\[\^?(a-z|A-Z|0-9|[_.])+\])[*+?]?|\|)*\$?",
    "base64": "([A-Za-z0-9+/]{4})*([A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?",
}


@cache
def format_term(name: str) -> Term | None:
    """None for a format that is only an annotation."""
    return matching(_FORMATS[name]) if name in _FORMATS else None

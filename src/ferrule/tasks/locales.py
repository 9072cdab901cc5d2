"""The two things that a locale settles: the order of a date's parts, and the decimal sign."""

from __future__ import annotations

import re
from dataclasses import dataclass

from ferrule.core.errors import Refusal, brief

# As in Unicode's CLDR, whose whole data would take a sixth of the install. A test compares these with it.
_WITH_COMMA = re.compile(
    "af|agq|ast|az|bas|be|bg|br|bs|ca|cs|da|de|dsb|dua|dyo|el|eo|es|et|eu|ewo|ff|fi|fo|fr|fy|gl|hr|hsb|hu|hy|id|is|it"
    "|jgo|ka|kab|kea|kk|kl|ksf|ky|lb|ln|lo|lt|lu|lv|mgh|mk|mua|nb|nl|nmg|nn|nnh|pl|ps|pt|rm|rn|ro|ru|rw|sah|se|seh|sg"
    "|shi|sk|sl|smn|sq|sr|sv|tr|tzm|uk|uz|vi|yav|zgh"
)
_UNLIKE_THEIR_LANGUAGE = re.compile(
    "en-(AT|BE|DE|DK|FI|NL|SE|SI|ZA)|es-(419|BR|BZ|CU|DO|GT|HN|MX|NI|PA|PE|PR|SV|US)|ar-(DZ|LB|LY|MA|MR|TN)"
    "|de-(CH|LI)|fr-RW|it-CH|ms-BN|qu-BO|sw-CD"
)
_NAME = re.compile(r"([a-z]{2,3})(?:-[a-z]{4})?(?:-([a-z]{2}|[0-9]{3}))?")


@dataclass(frozen=True)
class Locale:
    language: str
    date_order: str | None  # such as "DMY"; None for English with no region, which has both orders
    decimal_sign: str


def read_locale(name: object) -> Locale:
    from dateparser.data.languages_info import language_locale_dict
    from dateparser.languages.loader import default_loader

    parts = _NAME.fullmatch(name.lower().replace("_", "-")) if isinstance(name, str) else None
    language, region = (parts[1], (parts[2] or "").upper()) if parts else ("", "")
    regional = f"{language}-{region}"
    # dateparser lists a language's home, such as de-DE, under the language alone.
    known = regional if regional in language_locale_dict.get(language, ()) else language
    if language not in language_locale_dict or (known == "en" and region not in ("", "US")):
        raise Refusal("locale", f"should be a name such as en-GB, en-US or de, but is {brief(name)}")
    order = None if regional == "en-" else default_loader.get_locale(known).info["date_order"]
    has_comma = bool(_WITH_COMMA.fullmatch(language)) != bool(_UNLIKE_THEIR_LANGUAGE.fullmatch(regional))
    return Locale(language, order, "," if has_comma else ".")

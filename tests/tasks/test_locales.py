import babel
import pytest
from babel.numbers import get_decimal_symbol
from dateparser.data.languages_info import language_locale_dict

from ferrule import Refusal
from ferrule.tasks.locales import Locale, read_locale


def test_decimal_signs_are_those_of_cldr():
    names = [
        name
        for language, regional in language_locale_dict.items()
        if "-" not in language
        for name in (language, *regional)
    ]
    known = [name for name in names if babel.localedata.exists(name.replace("-", "_"))]
    assert len(known) > 400
    assert [
        name for name in known if read_locale(name).decimal_sign != get_decimal_symbol(name.replace("-", "_"))
    ] == []


@pytest.mark.parametrize(
    ("name", "locale"),
    [
        ("de_DE", Locale("de", "DMY", ",")),
        ("EN-us", Locale("en", "MDY", ".")),
        ("zh-Hant-TW", Locale("zh", "YMD", ".")),
    ],
)
def test_usual_spellings(name, locale):
    assert read_locale(name) == locale


@pytest.mark.parametrize("name", ["en-UK", "xx", "", 3])
def test_a_name_that_could_give_the_wrong_order_is_refused(name):
    with pytest.raises(Refusal, match="en-GB"):
        read_locale(name)

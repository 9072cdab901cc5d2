"""Where a quote may begin and end."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ferrule.constraints import validation
from ferrule.constraints.regex.translate import matching
from ferrule.constraints.schema.shapes import String
from ferrule.constraints.spec import ConstraintError
from ferrule.constraints.words import boundaries, words
from tests.constraints.harness import spec_of

QUOTE = {"type": "string", "x-quote": True}
# A text, its quotes, and spans of it that are no quotes.
CASES = [
    ("Where is ORD-482137?", ["ORD-482137", "is ORD-482137?"], ["ORD-48213", "482137", "ORD", "here", " is", "is "]),
    ("TOTAL $1,250.00.", ["1,250.00", "$1,250.00"], ["250.00", "1,250", "1", "00"]),
    ("Summe 1.250,00 oder 1\u202f250,00 oder 1'250", ["1.250,00", "1'250"], ["250,00", "1.250", "250"]),
    ("From -5 to .75, at 10:30", ["-5", ".75", "10:30"], ["5", "75", "30"]),
    ("On 2026-01-15 or 13/01/2018 or May 5,2020", ["2026-01-15", "13/01/2018", "2020"], ["2026", "01/2018"]),
    ("Ref INV/2024/001, AB_12-c, v1.2.3", ["INV/2024/001", "AB_12-c", "v1.2.3"], ["2024/001", "AB_12", "v1.2"]),
    ("Call 555-123-4567 or 555-0100", ["555-123-4567", "555-0100"], ["123-4567", "0100"]),
    ("10-20 guests, 9am-5pm, 2019-2021, a 5-star inn, $9.99/month", ["10", "20", "5pm", "2021", "5", "9.99"], ["9"]),
    ("Dana's well-known l'hôtel and/or example.com/items/123", ["Dana", "known", "hôtel", "example.com"], ["hô"]),
    ("Zoe\u0308 and नमस्ते 👩\u200d💻", ["Zoe\u0308", "नमस्ते", "👩\u200d💻"], ["Zoe", "नमस", "👩"]),
    ("我在北京花了1,250元买iPhone手机", ["北京", "1,250", "1,250元", "iPhone"], ["250元", "Phone"]),
    ("コーヒーを東京で 서울에서 ไปกรุงเทพวันนี้ بالقاهرة", ["コーヒー", "東京", "서울", "กรุงเทพ", "القاهرة"], ["กร"]),
    ('She said:\n"C:\\new"', ['said:\n"C:\\new"', "new"], ["ew", "\n"]),
]


@pytest.mark.parametrize(("text", "quotes", "fragments"), CASES)
def test_quotes_are_whole_words_in_the_grammar(harness, text, quotes, fragments):
    whole = harness.compile(spec_of(QUOTE, quotable=(text,)))
    free = harness.compile(spec_of(QUOTE | {"x-quote": "any"}, quotable=(text,)))
    for span in quotes + fragments:
        written = json.dumps(span, ensure_ascii=False)
        assert harness.can_write(whole, written) == (span in quotes), span
        assert harness.can_write(free, written), span


def test_the_final_check_knows_words():
    whole, free = (spec_of({"x-quote": kind}, quotable=("See ORD-482137.",)) for kind in (True, "any"))
    validation.check(whole, '"ORD-482137"', None)
    validation.check(free, '"ORD-48213"', None)
    with pytest.raises(ConstraintError, match="x-quote"):
        validation.check(whole, '"ORD-48213"', None)


def test_whole_words_win_where_both_kinds_apply(harness):
    compiled = harness.compile(spec_of({"allOf": [{"x-quote": "any"}, QUOTE]}, quotable=("one two",)))
    assert harness.can_write(compiled, '"two"') and not harness.can_write(compiled, '"wo"')


@given(st.text() | st.text("a1-/.,: é中\u0301"))
def test_words_make_up_the_text(text):
    assert "".join(words(text)) == text and all(words(text))


@settings(max_examples=400)
@given(st.text("ab1 -", max_size=12), st.text("ab1 ", max_size=2), st.sampled_from([".*", "a+", ".*1", "1.*1"]))
def test_the_closer_finds_shortest_whole_words_just_where_they_exist(text, begun, pattern):
    edges = [position for position, is_edge in enumerate(boundaries(text)) if is_edge]
    spans = {text[start:end] for start in edges for end in edges if start < end}
    valid = [each for each in spans if each.startswith(begun) and matching(pattern).matches(each)]
    found = String(matching(pattern), 1, within=(text,), whole_words=True).finish(begun)
    assert found in valid and len(found) == min(map(len, valid)) if valid else found is None

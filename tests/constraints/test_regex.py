"""Terms against Python's own engine."""

import itertools
import random
import re

import pytest
import regex

from ferrule.constraints.regex.search import shortest
from ferrule.constraints.regex.syntax import PatternError
from ferrule.constraints.regex.terms import both
from ferrule.constraints.regex.translate import is_approximate, matching, searching

TEXTS = ["".join(letters) for length in range(5) for letters in itertools.product("ab-é\n", repeat=length)]


def random_pattern(rng, depth):
    def atom():
        if depth and rng.random() < 0.3:
            opening = rng.choice(["(", "(?:", "(?=", "(?!"])
            return f"{opening}{random_pattern(rng, depth - 1)})" + ("" if opening[-1] in "=!" else quantifier())
        if rng.random() < 0.2:
            return rng.choice(["^", "$", r"\b", r"\B"])
        return rng.choice(["a", "b", "-", ".", r"\w", r"\W", r"\S", "[^a]", r"[\s\S]", "[a-b-]"]) + quantifier()

    def quantifier():
        return rng.choice(["", "", "", "*", "+", "?", "{2}", "{1,2}?", "{2,}"])

    return "|".join("".join(atom() for _ in range(rng.randint(0, 3))) for _ in range(rng.choice([1, 1, 2])))


@pytest.mark.parametrize("seed", range(150))
@pytest.mark.full
def test_the_narrow_and_wide_terms_enclose_pythons_reading(seed):
    pattern = random_pattern(random.Random(seed), 2)
    narrow, wide, whole = searching(pattern), searching(pattern, True), matching(pattern)
    for text in TEXTS[1:]:
        found = bool(re.search(pattern, text))
        assert narrow.matches(text) <= found <= wide.matches(text), (pattern, text)
        assert whole.matches(text) <= bool(re.fullmatch(pattern, text)), (pattern, text)
        if set(text) <= set("ab-") and not is_approximate(pattern):
            assert narrow.matches(text) == found, (pattern, text)


def random_lookbehinds(rng):
    def lookbehind():
        body = rng.choice(["a", "-", "ab", "[^a]", "a|b-", "^|-", r"\w", "a.", "a+-", r"\ba", "(?<!a)b", ""])
        return f"(?<{rng.choice('=!')}{body})"

    pieces = [rng.choice([lookbehind, lambda: f"(?:{random_pattern(rng, 1)})"])() for _ in range(rng.randint(1, 4))]
    pieces.insert(rng.randint(0, len(pieces)), lookbehind())
    return rng.choice(["{}", "^{}$", "^(?:[ab]{}-?)*$", "^.(?!{})", "^(?:{})?b"]).format("".join(pieces))


@pytest.mark.parametrize("seed", range(80))
@pytest.mark.full
def test_lookbehinds_agree_with_a_backtracking_engine(seed):
    pattern = random_lookbehinds(random.Random(seed))
    narrow, wide = searching(pattern), searching(pattern, True)
    for text in TEXTS[1:]:
        found = bool(regex.search(pattern, text))
        assert narrow.matches(text) <= found <= wide.matches(text), (pattern, text)
        if set(text) <= set("ab-") and not is_approximate(pattern):
            assert narrow.matches(text) == found, (pattern, text)


@pytest.mark.parametrize(
    "pattern", [r"^((?!ab).)*$", r"^(?:[ab]|(?<!-)-)+$", r"^a(?:b|-(?=a)|(?<=^a|-)a){2,3}$", r"-((?!a)[^-])+$|^b"]
)
def test_a_loop_that_tests_each_character_up_to_the_end_is_exact(pattern):
    assert not is_approximate(pattern)
    for text in TEXTS:
        found = bool(regex.search(pattern, text))
        assert searching(pattern).matches(text) <= found <= searching(pattern, True).matches(text), text
        assert "\n" in text or searching(pattern).matches(text) == found, text


def test_assertions_that_stay_inside_their_repetition_hold_in_every_round():
    pattern = r"^(?:(?!-)[a-z-]{1,63}(?<!-)\.)+[a-z]+$"
    assert not is_approximate(pattern)
    assert [searching(pattern).matches(text) for text in ("a.b-c.d.e.f", "a.b.c-.d.e", "a.b.-c.d.e")] == [1, 0, 0]


@pytest.mark.parametrize(
    ("pattern", "text", "matches"),
    [
        (r"\d", "٣", False),
        (r"\D", "٣", False),
        (r"\D", "é", True),
        (r"\W", "é", False),
        (r"\W", "\u0301", False),
        (r"\S", "\ufeff", False),
        (r"[\s\S]", "\ufeff", True),
        (".", "\r", False),
        (r"\p{Lu}\P{L}", "É3", True),
        (r"(?<year>\d{4})", "2024", True),
        (r"\ud83d\ude00\x{41}", "😀A", True),
        ("(?i)[^a]", "A", False),
        ("(?i:a)a", "Aa", True),
        (r"[\w-.]{,2}x{", "-x{", True),
    ],
)
def test_only_what_both_dialects_accept(pattern, text, matches):
    assert matching(pattern).matches(text) == matches


@pytest.mark.parametrize("pattern", ["(a", "a)", "[a", "*a", "a{3,1}", "[z-a]", r"(a)\1", "(?>a)b", r"\p{Nope}", "\\"])
def test_wrong_and_unsupported_patterns(pattern):
    with pytest.raises(PatternError, match="at character"):
        matching(pattern)


def test_the_shortest_text_of_an_intersection():
    assert shortest(both(searching("^x"), searching(r"\d{2}$"), searching("-")), 5) == "xa-00"
    assert shortest(both(searching("^a+$"), searching("b"))) is None

"""Formats allow what people write, and the final check agrees."""

import json

import pytest

from ferrule.constraints import validation
from ferrule.constraints.regex.search import shortest
from ferrule.constraints.schema.formats import FORMATS, term_of
from ferrule.constraints.spec import ConstraintError
from tests.constraints.harness import spec_of

# Texts that must be reachable, and texts that must not.
CASES = {
    "uri": (
        [
            *(
                "https://pr-12--shop.example.com/cart",
                "http://my_service:8080/a?b=c#d",
                "https://xn--bcher-kva.example",
            ),
            *("http://printer.local", "https://example.com./", "http://3scale/", "https://a.b.c.d.e.f.g.h.example.com"),
            *(
                f"https://{'a' * 63}.example.com",
                "HTTPS://EXAMPLE.COM",
                "http://[::ffff:1.2.3.4]/",
                "s3://my_bucket/key",
            ),
            *("sqlite:///data.db", "file:/etc/hosts", "magnet:?xt=urn:btih:c12f", "mailto:dana@corp.local"),
        ],
        ["example.com", "https://", "https:///a", "http://a b", "https://bücher.example", "http://a:99999"],
    ),
    "iri": (["https://bücher.example/straße?q=東京"], ["bücher"]),
    "iri-reference": (["../straße#ü"], ["a b"]),
    "email": (
        ["dana@corp.local", "a@b--c.test", "root@localhost", "o'neil+x=y@a.b.c.d.example.xn--p1ai"],
        ["dana", "dana@example", "a..b@example.com", "josé@example.com"],
    ),
    "idn-email": (["josé@bücher.example", "用户@例子.广告"], ["josé"]),
    "hostname": (["pr-1--a.example.com", "_dmarc.example.com", "db_1", "nas.local"], ["-a.com", "a..b", "a" * 90]),
    "idn-hostname": (["bücher.example", "실례.테스트"], ["a b"]),
    "ipv6": (["::ffff:192.168.0.1", "1:2:3:4:5:6:1.2.3.4", "::"], ["1:2:3:4:5:6:7:1.2.3.4", "1::2::3"]),
    "duration": (["PT1H30S", "PT0.5S", "P1Y2D", "PT31536000S"], ["P", "PT", "P1H"]),
    "uri-template": (["/wörter/{term:1}/{a.b}{?q*}"], ["/{a"]),
}
LOCAL = r"^\d{4}-\d{2}-\d{2}T\d{2}:\d{2}:\d{2}$"


def written(harness, schema, texts):
    spec = spec_of({"type": "string"} | schema)
    compiled = harness.compile(spec)
    reached = [text for text in texts if harness.can_write(compiled, json.dumps(text, ensure_ascii=False))]
    for text in reached:
        validation.check(spec, json.dumps(text), None)
    return reached


@pytest.mark.parametrize("name", CASES)
def test_what_people_write(harness, name):
    reachable, unreachable = CASES[name]
    assert written(harness, {"format": name}, reachable + unreachable) == reachable


@pytest.mark.parametrize("name", [name for name, form in FORMATS.items() if form.outline and name != "web-url"])
def test_the_final_check_takes_all_that_is_written_and_refuses_prose(harness, name):
    spec = spec_of({"type": "string", "format": name})
    compiled = harness.compile(spec)
    for seed in range(12):
        text = harness.write(compiled, harness.noise(seed), len(compiled.shortest.tokens) + 5 * seed)[0]
        validation.check(spec, text, None)
    assert term_of(FORMATS[name].outline).matches(shortest(term_of(FORMATS[name].written)))
    with pytest.raises(ConstraintError, match="format"):
        validation.check(spec, '"not known"', None)


@pytest.mark.parametrize(
    ("schema", "text"),
    [
        ({"format": "uri", "minLength": 1, "maxLength": 65536}, "https://proxy.example.com/a"),
        ({"format": "uri", "maxLength": 1000, "pattern": r"\.pdf$"}, "https://example.com/a.pdf"),
        ({"format": "email", "maxLength": 80, "pattern": r"@example\.com$"}, "dana@example.com"),
        ({"format": "hostname", "maxLength": 80, "pattern": "com$"}, "a--b.example.com"),
    ],
)
def test_a_format_goes_with_lengths_and_patterns(harness, schema, text):
    assert written(harness, schema, [text]) == [text]
    assert written(harness, schema | {"maxLength": len(text) - 1}, [text]) == []


@pytest.mark.parametrize(
    ("schema", "reachable", "unreachable"),
    [
        ({"format": "date-time", "pattern": LOCAL}, ["2025-03-04T10:30:00"], ["2025-02-30T10:30:00"]),
        ({"format": "date-time", "allOf": [{"pattern": LOCAL}]}, ["2025-03-04T10:30:00"], ["2025-03-04T10:30:00Z"]),
        ({"format": "date-time", "pattern": r"^[\d-]+ [\d:]+Z?$"}, ["2025-03-04 10:30", "2025-03-04 10:30:00Z"], []),
        ({"format": "time", "pattern": r"^\d\d:\d\d$"}, ["09:15"], ["25:00"]),
    ],
)
def test_a_pattern_for_a_local_time_wins_and_that_is_reported(harness, schema, reachable, unreachable):
    assert written(harness, schema, reachable + unreachable) == reachable
    (narrowing,) = harness.compile(spec_of(schema)).translation.narrowings
    assert narrowing.keyword == "format" and "local time" in narrowing.loss
    for text in unreachable:
        with pytest.raises(ConstraintError):
            validation.check(spec_of(schema), json.dumps(text), None)


def test_a_pattern_that_says_nothing_of_the_offset_leaves_it_to_the_format(harness):
    texts = ["2025-03-04T10:30:00Z", "2025-03-04T10:30:00"]
    assert written(harness, {"format": "date-time", "pattern": "^2025-"}, texts) == texts[:1]


@pytest.mark.parametrize("keyword", ["oneOf", "anyOf"])
@pytest.mark.parametrize(
    "branches",
    [
        {"2025-03-04": {"format": "date"}, "unknown": {"const": "unknown"}},
        {"2025-03-04": {"format": "date"}, "2025-03-04T10:30:00Z": {"format": "date-time"}, "": {"maxLength": 0}},
        {"dana@corp.local": {"format": "email"}, "https://example.com/@dana": {"format": "uri"}},
        {"10.0.0.1": {"format": "ipv4"}, "::1": {"format": "ipv6"}, "none": {"enum": ["none"]}},
        {"123e4567-e89b-12d3-a456-426614174000": {"format": "uuid"}, "42": {"pattern": "^[0-9]+$"}},
    ],
)
def test_a_union_of_formats_keeps_every_branch(harness, keyword, branches):
    assert written(harness, {keyword: list(branches.values())}, [*branches, "no such thing"]) == list(branches)

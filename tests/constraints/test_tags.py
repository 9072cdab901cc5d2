"""Structural tags and grammars. The grammar and the independent check must agree on each text."""

import pytest

from ferrule.constraints import validation
from ferrule.constraints.spec import ConstraintError
from ferrule.constraints.worker import Worker
from ferrule.core.errors import Refusal
from tests.constraints.harness import spec_of
from tests.support import record

COUNT = {"type": "json_schema", "json_schema": record(n={"type": "integer"})}
TEXT = {"type": "any_text"}


def const(value):
    return {"type": "const_string", "value": value}


def tag(begin, content, end):
    return {"type": "tag", "begin": begin, "content": content, "end": end}


def node(kind, *elements, **fields):
    return {"type": kind, **fields} | ({"elements": list(elements)} if elements else {})


CALLS = node("triggered_tags", triggers=["<f"], tags=[tag("<f=a>", COUNT, "</f>"), tag("<f=b>", const("x"), "</f>")])
CASES = [
    (
        {"triggers": ["<f"], "structures": [{"begin": "<f=a>", "schema": COUNT["json_schema"], "end": "</f>"}]},
        ["plain < text", 'so <<f=a>{"n": 1}</f> and <f=a>{"n": 2}</f>.'],
        ["<f=c>", '<f=a>{"n": "x"}</f>'],
    ),
    ({"format": CALLS | {"at_least_one": True}}, ["<f=b>x</f> more"], ["so <f=b>x</f>", ""]),
    ({"format": CALLS | {"stop_after_first": True}}, ["so <f=b>x</f>", "none"], ["<f=b>x</f> more"]),
    (
        {"format": node("tags_with_separator", tags=CALLS["tags"], separator=";")},
        ["", '<f=b>x</f>;<f=a>{"n": 1}</f>'],
        ["<f=b>x</f>;", "so"],
    ),
    (
        {"format": node("sequence", tag("<t>", TEXT, ["</t>", "!"]), node("plus", content=COUNT))},
        ['<t>a < b</t>{"n": 1}{"n": 2}', '<t>!{"n": 1}'],
        ["<t>a</t>", '<t>a</t>b</t>{"n": 1}'],
    ),
    (
        {
            "format": node(
                "sequence", node("star", content=node("regex", pattern="a+")), node("optional", content=const("ab"))
            )
        },
        ["aaab", "", "aa"],
        ["b"],
    ),
    (
        {"format": node("or", const("no"), tag("(", node("grammar", grammar='root ::= "x" | "[" root "]"'), ")"))},
        ["no", "([[x]])"],
        ["([x)"],
    ),
]


@pytest.fixture(scope="module")
def worker(vocabulary):
    return Worker("guidance", vocabulary)


def passes(worker, spec, text):
    try:
        worker.check(spec, text)
    except ConstraintError:
        return False
    return True


@pytest.mark.parametrize(
    ("kind", "value", "good", "bad"),
    [("tags", *case) for case in CASES]
    + [
        ("grammar", '# a ::= b\nroot ::= word "ing"\nword ::= [a-z]+', ["singing"], ["song"]),
        ("grammar", '// not ::= GBNF\nstart: "(" start ")" | NUMBER\nNUMBER: /[0-9]+/', ["((12))"], ["(1"]),
    ],
)
def test_what_can_be_written(harness, worker, kind, value, good, bad):
    spec = spec_of(value, kind)
    compiled = harness.compile(spec)
    assert [text for text in good + bad if harness.can_write(compiled, text)] == good
    assert [text for text in good + bad if passes(worker, spec, text)] == good


@pytest.mark.parametrize("case", CASES[:-1])
def test_tags_close_within_their_budget(harness, case):
    spec = spec_of(case[0], "tags")
    compiled = harness.compile(spec)
    for budget in range(max(1, len(compiled.shortest.tokens)), 30):
        text, tokens, _ = harness.write(compiled, harness.wanting(case[1][-1]), budget)
        validation.check(spec, text, None)
        assert len(tokens) <= budget


@pytest.mark.full
def test_a_special_token_in_a_tag_is_written_as_that_token(harness):
    compiled = harness.compile(spec_of({"format": tag("<file_sep>", const("a"), "")}, "tags"))
    assert harness.write(compiled, harness.noise(0), 9)[:2] == ("<file_sep>a", [5, 81])


def test_a_free_form_grammar_is_cut_without_a_mark_or_is_an_error(harness):
    compiled = harness.compile(spec_of('start: "(" start ")" | "x"', "grammar"))
    _, _, finish = harness.write(compiled, harness.wanting("(" * 99), 5)
    assert (finish.reason, finish.filled) == ("length", None)
    with pytest.raises(Refusal, match="max_tokens"):
        harness.write(compiled, harness.wanting("(" * 99), 5, may_close=False)


@pytest.mark.parametrize(
    ("kind", "value", "words"),
    [
        ("tags", {"format": node("dance")}, "needs a type"),
        ("tags", {"format": const("a") | {"colour": 1}}, "colour"),
        ("tags", {"format": CALLS | {"triggers": ["<g"]}}, "exactly one trigger"),
        ("tags", {"structures": []}, "triggers"),
        ("grammar", "root ::= missing", "missing"),
        ("grammar", 'start: a\na[stop="x"]: /.*/', "stop="),
        ("grammar", "start: a\na[max_tokens=3]: /.*/", "max_tokens="),
        ("grammar", "start: (", "llguidance"),
    ],
)
def test_refusals(harness, kind, value, words):
    with pytest.raises(ConstraintError, match=words):
        harness.compile(spec_of(value, kind))

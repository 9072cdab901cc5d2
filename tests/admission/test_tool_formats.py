"""Each family's calls, from the template through the grammar and the parser to the arguments."""

import json
import random

import pytest

from ferrule.admission.tools import read_toolbox
from ferrule.constraints import validation
from ferrule.constraints.closing.planner import advance, make_plan
from ferrule.constraints.spec import Spec
from ferrule.model.formats import tools as formats
from ferrule.model.parser import Layout, Parser, Parts
from tests.chat_templates import marked_vocabulary, render, template_of, templates_of
from tests.constraints.harness import Harness, spec_of
from tests.support import record

NOTATED = [formats.QWEN_XML, formats.MINIMAX, formats.LFM2, formats.GEMMA4]
TEXT = {"type": "string"}
BERTH = record(
    depth={"type": "number", "maximum": 20},
    lit={"type": "boolean"},
    name=TEXT,
    owner={"type": ["string", "null"]},
    ships={"type": "array", "items": record(crew={"type": "integer"}, flag={"enum": ["red", "blue"]})},
    slot={"type": "integer", "minimum": 10},
)
ARGUMENTS = {
    "depth": -1.5,
    "lit": True,
    "name": '12 "Zoë" <b>,\n{x}',
    "owner": None,
    "ships": [{"crew": 3, "flag": "red"}, {"crew": 0, "flag": "blue"}],
    "slot": 12,
}


def tools_of(**schemas):
    return [
        {"type": "function", "function": {"name": name, "description": "Any.", "parameters": schema}}
        for name, schema in schemas.items()
    ]


@pytest.fixture(scope="module")
def harness():
    return Harness(marked_vocabulary())


class Calls:
    def __init__(self, harness, form, tools, choice="auto", content=None, quotable=None):
        self.harness, toolbox = harness, read_toolbox(tools, choice, True)
        self.compiled = harness.compile(toolbox.constraint(form, content, spec_of({}, quotable=quotable)))
        types = self.compiled.translation.value_types
        self.layout = Layout(
            tools=form, names=tuple(toolbox.schemas), value_types=types, prose_before_calls=not content
        )

    def allows(self, text):
        """The grammar takes each token, and an ending is known after each."""
        vocabulary, matcher, tracker = self.harness.vocabulary, self.compiled.new_matcher(), self.compiled.start
        for token in vocabulary.spell_with_specials(text):
            if not matcher.allows([token]):
                return False
            matcher.consume(token)
            tracker = advance(tracker, [token], vocabulary)
            if make_plan(tracker, vocabulary, matcher.allows) is None:
                return False
        return tracker.complete

    def parse(self, text):
        whole, rng, parser, streamed = (
            Parser(self.layout).feed(text, True),
            random.Random(0),
            Parser(self.layout),
            Parts(),
        )
        while text:
            size = rng.choice([1, 1, 3])
            streamed.extend(parser.feed(text[:size], final=size >= len(text)))
            text = text[size:]
        assert not parser.in_call and streamed.content == whole.content
        assert [call.arguments for call in streamed.calls] == [call.arguments for call in whole.calls]
        return whole.content, [(call.name, json.loads(call.arguments)) for call in whole.calls]


@pytest.mark.parametrize(("family", "name"), templates_of())
def test_the_call_that_a_template_writes_is_allowed_and_read_back(harness, family, name):
    template, tools = template_of(name), tools_of(moor=BERTH, moor_all=record())
    form = template.traits.tool_format
    made = [("moor", ARGUMENTS), ("moor_all", {})][: 2 if form.separator else 1]
    calls = [{"id": f"call_{name}", "function": {"name": name, "arguments": json.dumps(each)}} for name, each in made]
    chat = [{"role": "user", "content": "Question."}, {"role": "assistant", "tool_calls": calls}]
    turn = render(template, chat, tools, add_generation_prompt=False).partition("Question.")[2]
    turn = turn[turn.index(form.usual_opening) :]
    ends = (
        "<|im_end|>",
        "<|eot_id|>",
        "</s>",
        "[e~[",
        "<|end_of_text|>",
        "<|tool_response>",
        "<end_of_turn>",
        "<|end|>",
    )
    written = turn[: min((turn.index(end) for end in ends if end in turn), default=None)]
    for choice in ("auto", "required"):
        grammar = Calls(harness, form, tools, choice)
        assert grammar.allows(written), written
        assert grammar.parse(written) == ("", made)
    assert not grammar.allows(written.replace("12", "9"))


@pytest.mark.parametrize("form", NOTATED, ids=lambda form: form.name)
@pytest.mark.parametrize(
    ("schema", "values"),
    [
        (TEXT, ["", "null", "12", " a\n", 'it\'s "so" \\n \x01 😀', "</param <|", "[1]", "a, b=c)"]),
        ({"type": "string", "pattern": "^[a-z']+\\n\"$", "maxLength": 9}, ["it's\n\""]),
        ({"type": ["string", "null"], "minLength": 6}, ["nullify", '"so" it is']),
        (TEXT | {"minLength": 100, "maxLength": 950}, ["long " * 20]),
        (TEXT | {"format": "email"}, ["ada@example.org"]),
        ({"enum": ["it's", "12", "true", ""]}, ["it's", "12", "true", ""]),
        ({"type": "object"}, [{}, {"a": [None, False, 1e-07], "b c": {"d:e=f": "g"}, "": 1}]),
        ({"anyOf": [record(a=TEXT), {"type": "object"}]}, [{"a": "b"}, {"a": 1}]),
        ({"type": "array", "uniqueItems": True}, [[], [1, "1", [1]]]),
    ],
)
def test_the_right_value_can_be_written(harness, form, schema, values):
    grammar = Calls(harness, form, tools_of(put=record(it=schema)))
    for value in values:
        written = form.write([("put", {"it": value})])
        assert grammar.allows(written), written
        assert grammar.parse(written) == ("", [("put", {"it": value})])


@pytest.mark.parametrize(
    ("schema", "readings"),
    [
        ({"type": ["string", "null"], "minLength": 4}, {"null": None, "None": None, '"None"': "None", "1234": "1234"}),
        ({"type": ["string", "null"], "minLength": 10}, {"None": None}),
        ({"enum": ["None", "some", None]}, {"None": "None", "null": None}),
        ({"anyOf": [{"type": "integer", "minimum": 10}, {"const": "auto"}]}, {"12": 12, "auto": "auto"}),
        ({"type": ["string", "integer"]}, {"7": 7, "007": "007", "1.5": "1.5", '"7"': "7", "7 days": "7 days"}),
        ({}, {"-1.5e3": -1500, "True": True, "Truly": "Truly", "[1, 2]": [1, 2], '"[x]"': "[x]", "-": "-"}),
    ],
)
def test_the_schema_tells_what_a_value_without_quotes_is(harness, schema, readings):
    grammar = Calls(harness, formats.QWEN_XML, tools_of(put=record(it=schema)))
    for text, value in readings.items():
        written = f"<tool_call>\n<function=put>\n<parameter=it>\n{text}\n</parameter>\n</function>\n</tool_call>"
        assert grammar.allows(written), text
        assert grammar.parse(written) == ("", [("put", {"it": value})])


@pytest.mark.parametrize("form", NOTATED, ids=lambda form: form.name)
def test_a_quote_is_a_span_of_the_text(harness, form):
    tools = tools_of(put=record(it=TEXT | {"x-quote": True}))
    grammar = Calls(harness, form, tools, quotable=('She said "it\'s late" twice.',))
    assert grammar.allows(form.write([("put", {"it": '"it\'s late"'})]))
    assert not grammar.allows(form.write([("put", {"it": "early"})]))


@pytest.mark.full
@pytest.mark.parametrize("form", NOTATED, ids=lambda form: form.name)
def test_noise_cut_anywhere_gives_valid_arguments(harness, form):
    extras = {
        "any": {},
        "set": {"type": "array", "items": {"enum": [1, 2]}, "uniqueItems": True},
        "a=b:c": {"$ref": "#"},
    }
    schemas = {"moor": BERTH, "free": {"properties": extras, "minProperties": 2, "additionalProperties": TEXT}}
    for name, schema in schemas.items():
        grammar = Calls(harness, form, tools_of(**{name: schema}), "required")
        for seed in range(6):
            text, _, _ = harness.write(
                grammar.compiled, harness.noise(seed), len(grammar.compiled.shortest.tokens) + 9 * seed
            )
            _, calls = grammar.parse(text)
            assert calls
            for _, arguments in calls:
                validation.check(Spec("json", json.dumps(schema)), json.dumps(arguments), None)


@pytest.mark.parametrize(
    ("text", "content", "is_call"),
    [
        ('Send {"name": "Ada"} or {"name": "put", "parameters": 3}.', None, False),
        ('{"name": "Ada", "age": 36}', None, False),
        ('{"name": "put", "age": 36}', None, False),
        ('{"name": "put", "parameters": {"it": "a"}}', None, True),
        ('{"type": "function", "name": "put", "parameters": {"it": "a"}}', None, True),
        ('<|python_tag|>{"type": "function", "name": "put", "parameters": {"it": "a"}}', None, True),
        ('{"age": 36}', record(age={"type": "integer"}), False),
        ('{"name": "pat"}', record(name=TEXT), False),
        ('{"name": "put", "parameters": {"it": "a"}}', record(name=TEXT), True),
    ],
)
def test_llama_calls_only_at_the_start_or_after_its_tag(harness, text, content, is_call):
    grammar = Calls(harness, formats.LLAMA3, tools_of(put=record(it=TEXT)), content=content and spec_of(content))
    assert grammar.allows(text)
    assert grammar.parse(text) == (("", [("put", {"it": "a"})]) if is_call else (text, []))
    assert not grammar.allows('{"name": "put", "parameters": {"it": 3}}')


@pytest.mark.parametrize("trigger", ["<|tool_call|>", "<tool_call>"])
def test_granite_calls_after_either_trigger(harness, trigger):
    grammar, text = (
        Calls(harness, formats.GRANITE, tools_of(bell=record())),
        f'So.{trigger}[{{"name": "bell", "arguments": {{}}}}]',
    )
    assert grammar.allows(text) and not grammar.allows(text.replace("bell", "horn"))
    assert grammar.parse(text) == ("So.", [("bell", {})])

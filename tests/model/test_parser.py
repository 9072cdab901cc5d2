import random

import pytest

from ferrule.model.formats import thoughts
from ferrule.model.formats import tools as formats
from ferrule.model.parser import Layout, Parser, Parts

ARGUMENTS = '{"text": "a } \\" </tool_call>", "list": [{}]}'
CALLS = [("get", ARGUMENTS), ("get_all", "{}")]
THINK = thoughts.THINK


def parse(layout, text, seed):
    rng, parser, parts = random.Random(seed), Parser(layout), Parts()
    while text:
        size = rng.choice([1, 2, 5, 1000])
        parts.extend(parser.feed(text[:size], final=size >= len(text)))
        text = text[size:]
    assert len({call.id for call in parts.calls}) == len(parts.calls)
    return parts.reasoning, parts.content, [(call.name, call.arguments) for call in parts.calls]


def with_tools(form, **fields):
    return Layout(tools=form, names=("get", "get_all"), **{"prose_before_calls": True} | fields)


HERMES_TEXT = (
    f'<tool_call>\n{{"name": "get", "arguments": {ARGUMENTS}}}\n</tool_call>\n'
    '<tool_call>\n{"name": "get_all", "arguments": {}}\n</tool_call>'
)
MISTRAL_TEXT = f'[TOOL_CALLS][{{"name": "get", "arguments": {ARGUMENTS}}}, {{"name": "get_all", "arguments": {{}}}}]'


@pytest.mark.parametrize(
    ("layout", "text", "expected"),
    [
        (with_tools(formats.HERMES), "a <tool b" + HERMES_TEXT, ("", "a <tool b", CALLS)),
        (with_tools(formats.HERMES), "only <tool_", ("", "only <tool_", [])),
        (with_tools(formats.MISTRAL), MISTRAL_TEXT, ("", "", CALLS)),
        (
            with_tools(formats.MISTRAL_ARGS),
            f"[TOOL_CALLS]get[ARGS]{ARGUMENTS}[TOOL_CALLS]get_all[ARGS]{{}}",
            ("", "", CALLS),
        ),
        (with_tools(formats.LLAMA3), f'{{"name": "get", "parameters": {ARGUMENTS}}}', ("", "", CALLS[:1])),
        (with_tools(formats.LLAMA3, prose_before_calls=False), '{"name": "get"}', ("", '{"name": "get"}', [])),
        (
            with_tools(formats.HERMES, thought=THINK),
            "<think>a <tool_call></think>\n\n" + HERMES_TEXT,
            ("a <tool_call>", "", CALLS),
        ),
        (
            with_tools(formats.LLAMA3),
            'Try {"name": "get", "parameters": {}}',
            ("", 'Try {"name": "get", "parameters": {}}', []),
        ),
        (
            Layout(thought=thoughts.GRANITE),
            "<think>so</think><response>a </response> b</response>",
            ("so", "a </response> b", []),
        ),
        (Layout(thought=thoughts.GEMMA4), "<|channel>thought\nso<channel|>yes", ("so", "yes", [])),
        (Layout(thought=thoughts.MISTRAL), "[THINK]so[/THINK] yes", ("so", " yes", [])),
        (Layout(thought=THINK), "<think>so</think>\nyes", ("so", "yes", [])),
        (Layout(thought=THINK), "<thin air", ("", "<thin air", [])),
        (Layout(thought=THINK, starts_in_thought=True), "so</think>\n\n\nyes", ("so", "\nyes", [])),
        (Layout(thought=THINK, starts_in_thought=True), "so </thi", ("so </thi", "", [])),
    ],
)
def test_any_split_gives_the_same_parts(layout, text, expected):
    assert all(parse(layout, text, seed) == expected for seed in range(40))

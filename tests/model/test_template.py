import json
import re

import pytest
import transformers

from ferrule import Refusal
from ferrule.admission.chat import read_messages
from ferrule.model.template import ChatOptions, ChatTemplate, join_named_templates
from tests.chat_templates import REAL_TEMPLATES, render, template_of, templates_of
from tests.support import SMALL

MESSAGES = [{"role": "user", "content": "Hi <b>"}, {"role": "assistant", "content": "Well,"}]


@pytest.mark.parametrize(
    "options", [{"add_generation_prompt": True}, {"add_generation_prompt": False}, {"continue_final_message": True}]
)
def test_rendering_matches_transformers(options):
    tokenizer = transformers.AutoTokenizer.from_pretrained(SMALL)
    ours = ChatTemplate(tokenizer.chat_template, {}).render(read_messages(MESSAGES), ChatOptions(**options))
    assert ours == tokenizer.apply_chat_template(MESSAGES, tokenize=False, **options)


def test_templates_get_the_helpers_that_they_expect():
    source = "{{ bos_token }}{% generation %}{{ messages[0].content | tojson }}{% endgeneration %}{{ mood }}"
    options = ChatOptions(chat_template_kwargs={"mood": "é"})
    assert ChatTemplate(source, {"bos_token": "<s>"}).render(MESSAGES, options) == '<s>"Hi <b>"é'


@pytest.mark.parametrize(
    ("source", "why"),
    [
        ("{{ raise_exception('roles must alternate') }}", "roles must alternate"),
        ("{{ messages.__class__.__mro__ }}", "unsafe"),
        ("{{ messages.append(1) }}", "unsafe"),
        (None, "no chat template"),
    ],
)
def test_a_template_that_fails_is_a_refusal(source, why):
    with pytest.raises(Refusal, match=why):
        ChatTemplate(source, {}).render(MESSAGES, ChatOptions())


@pytest.mark.parametrize("trim", ["", " | trim"])
def test_the_space_that_ends_a_continued_message_goes_as_in_transformers(trim):
    source = "{% for message in messages %}[{{ message.content" + trim + " }}]{% endfor %}"
    chat, options = [MESSAGES[0], {"role": "assistant", "content": "It is "}], {"continue_final_message": True}
    tokenizer, template = transformers.AutoTokenizer.from_pretrained(SMALL), ChatTemplate(source, {})
    theirs = tokenizer.apply_chat_template(chat, chat_template=source, tokenize=False, **options)
    assert render(template, chat, **options) == theirs
    assert template.render(chat, ChatOptions(**options), keeps_last_space=True).endswith("It is ")


def say(role, content, **more):
    return {"role": role, "content": content, **more}


PARAMETERS = {"type": "object", "properties": {"port": {"type": "string", "description": "Its name."}}}
TOOLS = [{"type": "function", "function": {"name": "tide", "description": "tool-words", "parameters": PARAMETERS}}]
CALL = {"id": "call_1", "function": {"name": "tide", "arguments": '{"port": "argument-words"}'}}
LOOP = [
    say("user", "question-words"),
    say("assistant", None, tool_calls=[CALL], reasoning="thought-words"),
    say("tool", "result-words", tool_call_id="call_1"),
]


@pytest.mark.parametrize(("family", "name"), templates_of())
@pytest.mark.parametrize("late", [[], [say("system", "late-words")]])
def test_nothing_in_a_chat_is_lost(family, name, late):
    rules = [say("system", "system-words"), say("developer", "developer-words")]
    chat = [*rules, *LOOP, say("assistant", "answer-words"), *late, say("user", "last-words")]
    prompt = render(template_of(name), chat, TOOLS)
    kinds = ["system", "developer", "tool", "question", "argument", "result", "answer", "last"] + ["late"] * len(late)
    assert [kind for kind in kinds if prompt.count(f"{kind}-words") != 1] == []


SECOND = {"id": "call_2", "function": {"name": "tide", "arguments": '{"port": "second-words"}'}}
AWKWARD = {
    "text after a result": [*LOOP, say("user", "last-words")],
    "two questions": [say("user", "question-words"), say("user", "last-words")],
    "two answers": [LOOP[0], say("assistant", "one-words"), say("assistant", "two-words"), say("user", "last-words")],
    "text beside a call": [LOOP[0], say("assistant", "beside-words", tool_calls=[CALL]), LOOP[2]],
    "two calls": [
        LOOP[0],
        say("assistant", None, tool_calls=[CALL, SECOND]),
        LOOP[2],
        say("tool", "other-words", tool_call_id="call_2"),
    ],
}


@pytest.mark.parametrize(("family", "name"), templates_of())
@pytest.mark.parametrize("shape", AWKWARD)
def test_chats_that_some_templates_refuse_or_cut_are_shown_whole(family, name, shape):
    prompt = render(template_of(name), AWKWARD[shape], TOOLS)
    words = set(re.findall(r"\w+-words", json.dumps(AWKWARD[shape]))) - {"thought-words"}
    assert [word for word in words if prompt.count(word) != 1] == []


@pytest.mark.parametrize(
    "name",
    ["qwen3", "ministral", "LFM2.5-8B-A1B"]
    + [name for family in ("qwen3", "qwen3.5", "minimax", "gemma4", "ministral") for name in REAL_TEMPLATES[family]],
)
def test_a_thought_is_kept_within_a_tool_loop(name):
    assert render(template_of(name), LOOP, TOOLS).count("thought-words") == 1


TAUGHT = "hermes, taught by Ferrule's own prompt"
FORMAT_NAMES = {
    "llama3": ("llama3_json", "none"),
    "nemo": ("mistral", "none"),
    "small3.2": ("mistral", "none"),
    "ministral": ("mistral", "mistral"),
    "qwen2.5": ("hermes", "none"),
    "qwen3": ("hermes", "qwen3"),
    "qwen3.5": ("qwen3_xml", "qwen3"),
    "qwen3-coder": ("qwen3_xml", "none"),
    "minimax": ("minimax_m2", "qwen3"),
    "lfm2": ("lfm2", "none"),
    "lfm2.5": ("lfm2", "lfm2"),
    "gemma4": ("gemma4", "gemma4"),
    "granite3.3": ("granite", "granite"),
    "phi4-mini": ("phi4_mini_json", "none"),
    "gemma2": (TAUGHT, "none"),
}


@pytest.mark.parametrize(("family", "name"), templates_of(*FORMAT_NAMES))
def test_the_formats_are_told_from_the_template(family, name):
    assert tuple(template_of(name).traits.format_names.values()) == FORMAT_NAMES[family]


def test_a_template_that_lists_tools_but_shows_no_calls_keeps_its_own_listing():
    prompt = render(template_of("smollm3"), LOOP, TOOLS)
    assert "You can call" not in prompt and '<tool_call>\n{"name": "tide", "arguments": {"port"' in prompt


def test_calls_in_an_unknown_format_are_not_taken_for_hermes():
    source = "{{ tools }}{% for m in messages %}{% for call in m.tool_calls %}<tool_call>{{ call.function.name }}"
    assert ChatTemplate(source + "{% endfor %}{% endfor %}", {}).traits.format_names["tools"] == TAUGHT


def test_the_tool_use_template_serves_chats_with_tools():
    named = {"default": "plain\n", "tool_use": "\n<tool_call>{{ tools[0].function.name }}\n"}
    template = ChatTemplate(join_named_templates(named), {})
    assert (render(template, MESSAGES), render(template, MESSAGES, TOOLS)) == ("plain", "\n<tool_call>tide")


@pytest.mark.parametrize(("family", "name"), templates_of())
def test_the_system_message_is_kept_within_a_tool_loop(family, name):
    assert render(template_of(name), [say("system", "system-words"), *LOOP], TOOLS).count("system-words") == 1


@pytest.mark.parametrize("arguments", ['{"depth": NaN}', "[1]", '{"cut": '])
def test_an_earlier_call_with_odd_arguments_is_shown_as_it_is(arguments):
    template = ChatTemplate("List of tools: {{ tools }}{{ messages | map(attribute='content') | join }}", {})
    call = {"function": {"name": "tide", "arguments": arguments}}
    assert arguments in render(template, [LOOP[0], say("assistant", None, tool_calls=[call])], TOOLS)

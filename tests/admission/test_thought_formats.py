"""When each family thinks, and where its thought goes."""

from dataclasses import replace

import pytest

from ferrule.admission.constraint_fields import ConstraintFields
from ferrule.admission.gate import Gate
from ferrule.admission.request_input import Options, RequestInput
from ferrule.constraints.thought import Thought
from ferrule.core.params import SamplingParams
from ferrule.core.settings import Settings
from ferrule.model.language import Language
from ferrule.model.parser import Parser
from tests.chat_templates import SMALL_TEMPLATES, marked_vocabulary, source_of, templates_of
from tests.constraints.harness import Harness

OFF, ON = {"reasoning_effort": "none"}, {"reasoning_effort": "high"}
BELL = {"tools": [{"type": "function", "function": {"name": "bell", "description": "Rings."}}]}


@pytest.fixture(scope="module")
def harness():
    return Harness(marked_vocabulary())


def admit(harness, source, options, **constraint):
    """Runs admission's rules, with the constraint compiled in this process."""
    gate = Gate(Language({}, harness.vocabulary, {}, source, {}), 4096, Settings(model="any"))
    request_input = RequestInput(
        messages=[{"role": "user", "content": "Well?"}],
        params=SamplingParams(max_tokens=60),
        options=Options(**options),
        constraints=ConstraintFields(**constraint),
    )
    reading = gate._read(request_input)
    if spec := reading.uncompiled.spec:
        contract = replace(reading.uncompiled.contract, compiled=harness.compile(spec))
        reading = replace(reading, uncompiled=replace(reading.uncompiled, contract=contract))
    return gate._complete(reading, gate._prompt(reading))


def answer(harness, admitted, wish):
    """The text, the thought and the content from a model that wants to write `wish`."""
    text, _, _ = harness.write(None, harness.wanting(wish), 60, constraint=admitted.request.constraint)
    parts = Parser(admitted.contract.layout).feed(text, True)
    return text, parts.reasoning, parts.content


def thinks(admitted):
    constraint = admitted.request.constraint
    return isinstance(constraint, Thought) and constraint.budget != 0


THINKS_UNASKED = {"qwen3": True, "qwen3.5": True, "smollm3": True, "minimax": True, "ministral": True}
THINKS_UNASKED |= {"gemma4": False, "granite3.3": False, "lfm2.5": False}


@pytest.mark.parametrize(("family", "name"), templates_of(*THINKS_UNASKED))
def test_thinking_follows_the_template_unless_it_is_turned_on_or_off(harness, family, name):
    found = [thinks(admit(harness, source_of(name), options, guided_choice=["yes"])) for options in ({}, ON, OFF)]
    assert found == [THINKS_UNASKED[family], True, False]


def test_a_template_whose_thinking_is_off_by_default_gets_no_thought(harness):
    source = "{{ messages[0].content }}{{ 'Use <think>.' if enable_thinking }}"
    assert [thinks(admit(harness, source, options, guided_choice=["yes"])) for options in ({}, ON)] == [False, True]


@pytest.mark.parametrize(
    ("family", "options", "written", "thought"),
    [
        ("smollm3", {}, "<think>so</think>\nyes", "so"),
        ("ministral", {}, "[THINK]so[/THINK]yes", "so"),
        ("gemma4", ON, "<|channel>thought\nso<channel|>yes", "so"),
        ("granite3.3", ON, "<think>so</think><response>yes", "so"),
        ("minimax", OFF, "</think>\n\nyes", ""),
    ],
)
def test_the_constraint_starts_after_the_family_s_own_marks(harness, family, options, written, thought):
    admitted = admit(harness, SMALL_TEMPLATES[family], options, guided_choice=["yes", "no"])
    assert answer(harness, admitted, written) == (written, thought, "yes")


@pytest.mark.parametrize(
    ("options", "written", "thought"),
    [
        (BELL, "<|channel>thought\nso<channel|>yes", "so"),
        (BELL, "yes", ""),
        (OFF, "<|channel>thought\n<channel|>yes", ""),
        (OFF, "yes", ""),
    ],
)
def test_a_model_may_begin_a_thought_that_was_not_expected(harness, options, written, thought):
    admitted = admit(harness, SMALL_TEMPLATES["gemma4"], options)
    assert answer(harness, admitted, written) == (written, thought, "yes")

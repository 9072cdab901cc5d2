"""How each family of models marks its thoughts, and when it has one."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class ThoughtFormat:
    name: str
    start: str
    end: str
    gap: str = ""  # between the end and the answer
    answer_end: str = ""
    cue: str = ""  # if given, the model thinks unasked just when its prompt holds this
    by_default: bool = True
    switch: str = "enable_thinking"  # the template's variable
    in_content: bool = False  # an earlier thought is shown as the start of its message


THINK = ThoughtFormat(name="qwen3", start="<think>", end="</think>", gap="\n\n")
MISTRAL = ThoughtFormat(name="mistral", start="[THINK]", end="[/THINK]", cue="[THINK]", in_content=True)
GEMMA4 = ThoughtFormat(name="gemma4", start="<|channel>thought\n", end="<channel|>", cue="<|think|>")
GRANITE = ThoughtFormat(
    name="granite",
    start="<think>",
    end="</think>",
    gap="<response>",
    answer_end="</response>",
    cue="<think></think>",
    switch="thinking",
)
# One template serves the models that think and those that do not, so it is left to the model.
LFM2 = ThoughtFormat(name="lfm2", start="<think>", end="</think>", by_default=False)

# By the names that vLLM and SGLang give their parsers.
THOUGHT_FORMATS = {each.name: each for each in (THINK, MISTRAL, GEMMA4, GRANITE, LFM2)} | dict.fromkeys(
    ["deepseek_r1", "deepseek-r1", "qwen3-thinking", "minimax_m2"], THINK
)

# A template has the first format all of whose marks it holds.
_MARKS = (
    (MISTRAL, ["[THINK]"]),
    (GEMMA4, ["<|channel>"]),
    (GRANITE, ["<think></think>", "<response></response>"]),
    (LFM2, ["</think>", "List of tools: "]),
)


def thought_format_for(template: str, parser: str | None) -> ThoughtFormat | None:
    if parser:
        return THOUGHT_FORMATS[parser]
    # Some templates only strip old thoughts, for models that no longer think.
    thinks = "<think>" in template and (
        "enable_thinking" in template or "<think>" in template.rpartition("add_generation_prompt")[2]
    )
    marked = (form for form, marks in _MARKS if all(mark in template for mark in marks))
    return next(marked, THINK if thinks else None)

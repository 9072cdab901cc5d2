"""Chat templates: small ones that write as each family does, and the families' own where they are at hand."""

import json
from functools import cache

from tokenizers import Tokenizer

from ferrule.admission.chat import read_messages
from ferrule.model.template import ChatOptions, ChatTemplate
from ferrule.model.vocabulary import Vocabulary
from tests.support import EOS, llama_cpp_file, tokenizer_file

SPECIAL_MARKS = [
    *(
        "[TOOL_CALLS]",
        "[ARGS]",
        "[CALL_ID]",
        "<|python_tag|>",
        "<|tool_call|>",
        "<|tool_call_start|>",
        "<|tool_call_end|>",
    ),
    *("<|tool_call>", "<tool_call|>", '<|"|>', "<|channel>", "<channel|>", "[THINK]", "[/THINK]"),
]


@cache
def marked_vocabulary():
    """SmolLM2's, with the families' marks in place of special tokens that it has no use for."""
    text = tokenizer_file().read_text()
    for unused, mark in zip(json.loads(text)["added_tokens"][3:], SPECIAL_MARKS, strict=True):
        text = text.replace(json.dumps(unused["content"]), json.dumps(mark))
    return Vocabulary(Tokenizer.from_str(text), 49152, [EOS])


def _template(calls="", before="", opening="", tools="{{ tools | tojson if tools }}", thought=""):
    """In `calls`, NAME and ARGUMENTS stand for those of each call."""
    calls = calls.replace("NAME", "{{ call.function.name }}").replace("ARGUMENTS", "call.function.arguments")
    return (
        f"{before}{tools}{{% for message in messages %}}<|im_start|>{{{{ message.role }}}}:"
        f"{thought}{{{{ message.content }}}}"
        f"{{% for call in message.tool_calls %}}{calls}{{% endfor %}}<|im_end|>{{% endfor %}}"
        f"{{% if add_generation_prompt %}}<|im_start|>assistant:{opening}{{% endif %}}"
    )


def _listed(start, call, end, separator=", "):
    return f"{{{{ {start!r} if loop.first else {separator!r} }}}}{call}{{{{ {end!r} if loop.last }}}}"


_JSON = '{"name": "NAME", "arguments": {{ ARGUMENTS | tojson }}'
_EACH = "{% for key, value in ARGUMENTS.items() %}"
_BARE = "{{ value if value is string else value | tojson }}"
_GEMMA_VALUE = (
    '{% macro show(it) %}{% if it is string %}<|"|>{{ it }}<|"|>{% elif it is mapping %}{{ "{" }}'
    '{% for key, value in it | dictsort %}{{ key }}:{{ show(value) }}{{ "," if not loop.last }}{% endfor %}}'
    '{% elif it is sequence %}[{% for value in it %}{{ show(value) }}{{ "," if not loop.last }}{% endfor %}]'
    "{% else %}{{ it | tojson }}{% endif %}{% endmacro %}"
)
_HERMES = _listed("", f"<tool_call>\n{_JSON}}}\n</tool_call>", "", "\n")

SMALL_TEMPLATES = {
    "llama3": _template('{"name": "NAME", "parameters": {{ ARGUMENTS | tojson }}}', "<|start_header_id|>"),
    "nemo": _template(
        _listed("[TOOL_CALLS][", _JSON + ', "id": "{{ call.id }}"}', "]"),
        "{% if messages[-1].role != 'user' %}{% set messages = messages | rejectattr('role', 'eq', 'system') %}"
        "{% endif %}",
    ),
    "small3.2": _template("[TOOL_CALLS]NAME[CALL_ID]{{ call.id }}[ARGS]{{ ARGUMENTS | tojson }}"),
    "ministral": _template("[TOOL_CALLS]NAME[ARGS]{{ ARGUMENTS | tojson }}", "Draft within [THINK] and [/THINK]."),
    "qwen2.5": _template(_HERMES),
    "qwen3": _template(
        _HERMES,
        opening="{{ '<think></think>\n\n' if enable_thinking is false }}",
        thought="{{ message.reasoning_content }}",
    ),
    "qwen3.5": _template(
        _listed(
            "",
            f"<tool_call>\n<function=NAME>\n{_EACH}<parameter={{{{ key }}}}>\n{_BARE}\n</parameter>\n"
            "{% endfor %}</function>\n</tool_call>",
            "",
            "\n",
        ),
        opening="<think>{{ '</think>\n\n' if enable_thinking is false }}",
    ),
    "minimax": _template(
        _listed(
            "<minimax:tool_call>\n",
            f'<invoke name="NAME">\n{_EACH}<parameter name="{{{{ key }}}}">{_BARE}</parameter>\n'
            "{% endfor %}</invoke>\n",
            "</minimax:tool_call>",
            "",
        ),
        opening="<think>",
    ),
    "lfm2.5": _template(
        _listed(
            "<|tool_call_start|>[",
            f"NAME({_EACH}{{{{ key }}}}={{{{ ([value] | string)[1:-1] }}}}"
            "{{ ', ' if not loop.last }}{% endfor %})",
            "]<|tool_call_end|>",
        ),
        "{# </think> #}List of tools: ",
    ),
    "gemma4": _template(
        "<|tool_call>call:NAME{{ show(ARGUMENTS) }}<tool_call|>",
        _GEMMA_VALUE + "{# <|channel> #}{{ '<|think|>' if enable_thinking }}",
    ),
    "granite3.3": _template(
        before="<|start_of_role|>{# <|tool_call|> #}{{ '<think></think><response></response>' if thinking }}"
    ),
    "phi4-mini": _template(tools="{% if messages[0].tools %}<|tool|>{{ messages[0].tools }}<|/tool|>{% endif %}"),
    "smollm3": _template(before="{# <tool_call> #}", opening="{{ '<think></think>\n' if enable_thinking is false }}"),
    "gemma2": _template(before="{{ raise_exception('No system role') if messages[0].role == 'system' }}", tools=""),
}

# By their names in llama.cpp's models/templates.
REAL_TEMPLATES = {
    "llama3": ["meta-llama-Llama-3.1-8B-Instruct", "meta-llama-Llama-3.2-3B-Instruct"],
    "nemo": ["mistralai-Mistral-Nemo-Instruct-2407"],
    "small3.2": ["Mistral-Small-3.2-24B-Instruct-2506"],
    "ministral": ["mistralai-Ministral-3-14B-Reasoning-2512"],
    "qwen2.5": ["Qwen-Qwen2.5-7B-Instruct", "ibm-granite-granite-4.0", "ibm-granite-granite-4.1"],
    "qwen3": ["Qwen-Qwen3-0.6B"],
    "qwen3.5": ["Qwen3.5-4B"],
    "qwen3-coder": ["Qwen3-Coder"],
    "minimax": ["MiniMax-M2"],
    "lfm2": ["LFM2-8B-A1B"],
    "lfm2.5": ["LFM2.5-8B-A1B", "LFM2.5-Instruct"],
    "gemma4": ["google-gemma-4-31B-it"],
    "granite3.3": ["ibm-granite-granite-3.3-2B-Instruct"],
    "smollm3": ["HuggingFaceTB-SmolLM3-3B"],
    "gemma2": ["google-gemma-2-2b-it", "microsoft-Phi-3.5-mini-instruct"],
    "unknown": ["GLM-4.6", "MiniMax-M3"],
}
FAMILIES = SMALL_TEMPLATES.keys() | REAL_TEMPLATES.keys()


def templates_of(*families):
    """Parameters for a test: each family with the name of each of its templates."""
    return [
        (family, name)
        for family in families or sorted(FAMILIES)
        for name in [family] * (family in SMALL_TEMPLATES) + REAL_TEMPLATES.get(family, [])
    ]


def source_of(name):
    if name in SMALL_TEMPLATES:
        return SMALL_TEMPLATES[name]
    return llama_cpp_file(f"templates/{name}.jinja").read_text(encoding="utf-8")


def template_of(name):
    return ChatTemplate(source_of(name), {"bos_token": "<s>", "eos_token": "</s>"})


def render(template, messages, tools=(), **options):
    return template.render(read_messages(messages), ChatOptions(**options), tools)

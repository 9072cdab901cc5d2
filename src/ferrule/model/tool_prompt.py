"""Shows tools, calls and results as plain messages, for a chat template that knows none of them."""

from __future__ import annotations

import json

from ferrule.core.types import Json
from ferrule.model.formats import ToolFormat


def spell_out_tools(messages: list[Json], tools: list[Json], form: ToolFormat) -> list[Json]:
    plain: list[Json] = []
    for message in messages:
        role, content = message["role"], message["content"]
        if calls := message.get("tool_calls"):
            written = _calls(form, [(call["function"]["name"], _json(call["function"]["arguments"])) for call in calls])
            content = f"{content}\n{written}".lstrip()
        if role == "tool":
            role, content = "user", f"<tool_response>\n{content}\n</tool_response>"
            if plain and plain[-1]["role"] == "user":  # many templates insist that roles alternate
                content = f"{plain.pop()['content']}\n{content}"
        plain.append(
            {name: value for name, value in message.items() if name != "tool_calls"}
            | {"role": role, "content": content}
        )
    if not tools:
        return plain
    listing = "\n".join(_json(tool["function"]) for tool in tools)
    example = _calls(form, [("function name", "{arguments as JSON}")])
    guide = f"You can call these functions:\n{listing}\n\nWhen one of them helps, call it like this:\n{example}"
    if plain[0]["role"] == "system":
        return [plain[0] | {"content": f"{plain[0]['content']}\n\n{guide}"}, *plain[1:]]
    return [{"role": "system", "content": guide}, *plain]


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def _calls(form: ToolFormat, calls: list[tuple[str, str]]) -> str:
    written = (name + form.middle + arguments + form.tail for name, arguments in calls)
    return form.trigger + form.lead + (form.separator or f"\n{form.trigger}{form.lead}").join(written) + form.close

"""Whether a greedy answer calls a tool at all."""

import pytest

from ferrule.core.settings import DEFAULT_MODEL
from tests.support import ServerThread, first_choice, record

TOOLS = [{"type": "function", "function": {"name": "get_weather", "parameters": record(city={"type": "string"})}}]
ASKED = [{"role": "user", "content": "What is the weather in Oslo and in Lima?"}]


def cities(server, messages=ASKED, **fields):
    message = first_choice(server.chat(messages=messages, tools=TOOLS, max_tokens=80, **fields))["message"]
    return [call["function"]["arguments"] for call in message.get("tool_calls") or ()]


@pytest.mark.full
def test_it_holds_back_only_the_first_call_of_a_greedy_answer_to_the_user():
    with ServerThread(DEFAULT_MODEL) as server:
        both = cities(server)
        assert len(both) == 2
    with ServerThread(DEFAULT_MODEL, tool_call_margin=100) as server:
        assert cities(server) == []
        assert cities(server, tool_choice="required") == cities(server, temperature=0.01) == both
        assert cities(server, [*ASKED, {"role": "system", "content": "Use the tool."}])

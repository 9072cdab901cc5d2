"""Other people's libraries against a real server. The `openai` client has files of its own."""

import asyncio
from typing import Literal

import openai
import pytest
from pydantic import BaseModel, Field

from ferrule import Quote
from tests.support import EMBEDDER, SMALL

TEXT = "Extract the ticket as JSON: I was charged twice for ORD-12345."


class Ticket(BaseModel):
    """A support ticket."""

    order: Quote = Field(pattern=r"^ORD-\d{5}$")
    team: Literal["billing", "shipping"]


@pytest.fixture(autouse=True)
def no_telemetry(monkeypatch):
    for name in ("LANGSMITH_TRACING", "LANGCHAIN_TRACING_V2", "LOGFIRE_SEND_TO_LOGFIRE"):
        monkeypatch.setenv(name, "false")
    monkeypatch.setenv("DO_NOT_TRACK", "1")


def test_openai(client):
    messages, options = [{"role": "user", "content": TEXT}], {"model": SMALL, "temperature": 0}
    parsed = (
        client.chat.completions.parse(messages=messages, response_format=Ticket, **options).choices[0].message.parsed
    )
    with client.chat.completions.stream(messages=messages, response_format=Ticket, **options) as stream:
        assert stream.get_final_completion().choices[0].message.parsed == parsed
    assert client.responses.parse(input=TEXT, text_format=Ticket, **options).output_parsed == parsed
    tool = openai.pydantic_function_tool(Ticket)
    reply = client.chat.completions.parse(
        messages=messages, tools=[tool], tool_choice="required", parallel_tool_calls=False, **options
    )
    assert reply.choices[0].message.tool_calls[0].function.parsed_arguments.order == parsed.order == "ORD-12345"


@pytest.mark.parametrize("mode", ["TOOLS", "JSON_SCHEMA", "RESPONSES_TOOLS"])
def test_instructor(client, mode):
    import instructor

    patched = instructor.from_openai(client, mode=instructor.Mode[mode])
    options = {
        "model": SMALL,
        "messages": [{"role": "user", "content": TEXT}],
        "response_model": Ticket,
        "temperature": 0,
    }
    assert patched.create(**options, max_retries=1).order == "ORD-12345"
    if mode == "TOOLS":
        assert list(patched.create_partial(**options))[-1].order == "ORD-12345"


@pytest.mark.parametrize("responses", [False, True])
@pytest.mark.parametrize("method", ["json_schema", "function_calling"])
def test_langchain(server, method, responses):
    from langchain_openai import ChatOpenAI

    chat = ChatOpenAI(
        base_url=f"{server.url}/v1", api_key="none", model=SMALL, temperature=0, use_responses_api=responses
    )
    structured = chat.with_structured_output(Ticket, method=method)
    assert structured.invoke(TEXT).order == list(structured.stream(TEXT))[-1].order == "ORD-12345"


def test_langchain_embeddings(embedder):
    from langchain_openai import OpenAIEmbeddings

    embeddings = OpenAIEmbeddings(
        base_url=f"{embedder.url}/v1", api_key="none", model=EMBEDDER, check_embedding_ctx_length=False
    )
    assert [len(each) for each in embeddings.embed_documents(["One", "Two"])] == [384, 384]


@pytest.mark.parametrize("api", ["OpenAIChatModel", "OpenAIResponsesModel"])
@pytest.mark.parametrize("output", ["NativeOutput", "ToolOutput"])
def test_pydantic_ai(server, api, output):
    import pydantic_ai
    from pydantic_ai.models import openai as models
    from pydantic_ai.providers.openai import OpenAIProvider

    async def run():
        model = getattr(models, api)(SMALL, provider=OpenAIProvider(base_url=f"{server.url}/v1", api_key="none"))
        settings = {"temperature": 0, "parallel_tool_calls": False}
        agent = pydantic_ai.Agent(model, output_type=getattr(pydantic_ai, output)(Ticket), model_settings=settings)
        async with agent.run_stream(TEXT) as stream:
            return await stream.get_output(), (await agent.run(TEXT)).output

    assert [each.order for each in asyncio.run(run())] == ["ORD-12345"] * 2

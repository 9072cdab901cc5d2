"""Which faults of a server are tried again, and whose they are called."""

import asyncio

import httpx
import pytest

from ferrule import Refusal, StartupError
from ferrule.client import remote
from ferrule.client.remote import CHAT, COMPLETIONS, Remote
from ferrule.client.replies import BadReply, check_status
from ferrule.core.errors import Unavailable
from ferrule.core.settings import ServerSettings
from tests.echo_server import EchoServer
from tests.support import ServerThread

BODY = {"messages": [{"role": "user", "content": "Hello \ud83d"}]}
BAD_REPLIES = [(500, b"{}"), (200, b"<html>"), (200, b'{"a": "\xe9"}'), (200, b"[]"), (200, b'{"choi', 99)]
OUTAGES = [(status, b"") for status in (408, 429, 502, 503, 504)]


@pytest.fixture
def echo(monkeypatch):
    monkeypatch.setattr(remote, "_BACKOFF", lambda state: 0)
    with EchoServer() as server:
        yield server


def ask(url, body=BODY):
    async def once():
        try:
            return await client.call_with_retries(CHAT, body)
        finally:
            await client.close()

    client = Remote(url)
    return asyncio.run(once())


@pytest.mark.parametrize("fault", BAD_REPLIES + OUTAGES)
def test_a_passing_fault_is_tried_again(echo, fault):
    echo.script = lambda text: fault if len(echo.asked) < 3 else None
    assert ask(echo.url)["choices"][0]["message"]["content"] == '{"t": "Hello \\ud83d"}' and len(echo.asked) == 3


@pytest.mark.parametrize(
    ("fault", "kind", "named", "tries"),
    [
        ((400, b'{"error": {"message": "too long"}}'), Refusal, "too long", 1),
        ((401, b"{}"), StartupError, "API key", 1),
        ((403, b"{}"), StartupError, "403", 1),
        ((404, b'{"message": "no such model"}'), StartupError, "404 .no such model", 1),
        *((fault, BadReply, "the server", 4) for fault in BAD_REPLIES),
        *((fault, Unavailable, str(fault[0]), 8) for fault in OUTAGES),
    ],
)
def test_a_lasting_fault_is_named(echo, fault, kind, named, tries):
    echo.script = lambda text: fault
    with pytest.raises(kind, match=named):
        ask(echo.url)
    assert len(echo.asked) == tries


@pytest.mark.parametrize(("header", "seconds"), [("7", 7), ("9999", 120), ("soon", 0)])
def test_it_waits_as_long_as_the_server_asks(echo, monkeypatch, header, seconds):
    async def call(self, path, body):
        check_status(httpx.Response(200 if pauses else 429, headers={"Retry-After": header}))

    async def sleep(pause):
        pauses.append(pause)

    pauses = []
    monkeypatch.setattr(Remote, "call_async", call)
    monkeypatch.setattr(asyncio, "sleep", sleep)
    ask(echo.url)
    assert pauses == [seconds]


@pytest.mark.parametrize("form", ["http://{}", "{}", "http://{}/", "{}/v1", "http://{}/v1/"])
def test_a_url_as_people_type_it(echo, form):
    assert "choices" in Remote(form.format(echo.url.removeprefix("http://"))).call(CHAT, BODY)


def test_both_streams_give_what_one_call_gives(tiny_model):
    async def pieces():
        try:
            return [choice["text"] async for choice in client.stream_async(COMPLETIONS, body)]
        finally:
            await client.close()

    with ServerThread(tiny_model) as server:
        client, body = Remote(server.url), {"prompt": "Once", "temperature": 0, "max_tokens": 6}
        whole = client.call(COMPLETIONS, body)["choices"][0]["text"]
        assert whole and whole == "".join(choice["text"] for choice in client.stream(COMPLETIONS, body))
        assert whole == "".join(asyncio.run(pieces()))
        with pytest.raises(Refusal, match="max_tokens"):
            list(client.stream(COMPLETIONS, body | {"max_tokens": -1}))


def test_a_key_goes_only_to_the_server_that_it_is_for(tiny_model, monkeypatch):
    monkeypatch.setenv("FERRULE_API_KEY", "mine")
    body = {"messages": [{"role": "user", "content": "Hello"}], "max_tokens": 1}
    with ServerThread(tiny_model, ServerSettings(api_key=["mine"])) as server:
        with pytest.raises(StartupError, match="FERRULE_URL"):
            ask(server.url, body)
        monkeypatch.setenv("FERRULE_URL", f"localhost:{server.address[1]}/v1/")
        assert ask(server.url, body)["choices"]

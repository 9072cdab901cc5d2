"""Which faults of a server are tried again, and whose they are called."""

import asyncio
import time
from itertools import pairwise

import httpx
import pytest

from ferrule import Refusal, StartupError
from ferrule.client import remote
from ferrule.client.remote import CHAT, COMPLETIONS, Remote
from ferrule.client.replies import BadReply, Busy, check_status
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


@pytest.mark.parametrize(("header", "seconds"), [("7", 7), ("0.5", 0.5), ("Sun, 06 Nov 1994 08:49:37 GMT", 0)])
def test_retry_after_is_read_in_each_of_its_forms(header, seconds):
    with pytest.raises(Busy) as raised:
        check_status(httpx.Response(429, headers={"Retry-After": header}))
    assert raised.value.seconds == seconds


def test_every_call_waits_as_long_as_the_server_asks_of_one(monkeypatch):
    async def call(self, path, body):
        times.append(time.monotonic())
        check_status(httpx.Response(429 if len(times) < 12 else 200, headers={"Retry-After": "0.1"}))

    async def ask_twice():
        await asyncio.gather(*(client.call_with_retries(CHAT, BODY) for _ in range(2)))

    times, client = [], Remote("127.0.0.1:9")
    monkeypatch.setattr(Remote, "call_async", call)
    asyncio.run(ask_twice())
    assert len(times) == 13 and min(later - earlier for earlier, later in pairwise(times[:12])) >= 0.099


def test_a_wait_of_hours_stops_the_job(monkeypatch):
    async def call(self, path, body):
        check_status(httpx.Response(429, headers={"Retry-After": "9999"}, json={"message": "out of credit"}))

    monkeypatch.setattr(Remote, "call_async", call)
    with pytest.raises(StartupError, match="asks to wait for over 15 minutes: out of credit"):
        ask("127.0.0.1:9")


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

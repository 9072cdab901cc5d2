"""`ferrule chat`: a conversation in the terminal."""

from __future__ import annotations

import argparse
import re
import sys
from collections.abc import AsyncGenerator, Callable
from contextlib import ExitStack, aclosing, suppress
from typing import Any

from ferrule.cli.common import (
    SCHEMA_HELP,
    declare_model_or_url,
    engine_settings,
    positive,
    read_schema,
)
from ferrule.core.errors import FerruleError
from ferrule.core.settings import DEFAULT_MODEL

Json = dict[str, Any]
Ask = Callable[[list[Json]], AsyncGenerator[tuple[str, str | None]]]  # gives pieces of text, and why it ended

_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")  # a model's text must not steer the terminal
_HELP = "/clear forgets the conversation, Ctrl-C stops an answer, and /exit or Ctrl-D leaves."


def declare(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--system", metavar="TEXT", help="a system message")
    parser.add_argument("--schema", help=f"answer in JSON: {SCHEMA_HELP}")
    parser.add_argument("--temperature", type=float, help="default: the model's")
    parser.add_argument("--max-tokens", type=positive, metavar="N", help="of each answer")
    declare_model_or_url(parser)
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> int:
    import asyncio

    with suppress(ImportError):
        import readline  # noqa: F401  (it gives `input` editing and history)
    opening = [{"role": "system", "content": options.system}] if options.system else []
    messages, status, is_live = list(opening), 0, sys.stdin.isatty()
    with asyncio.Runner() as runner, ExitStack() as stack:
        ask = _connect(options, stack)
        if is_live:
            print(_HELP)
        while (line := _next_line(is_live)) not in (None, "/exit", "/quit"):
            if line == "/clear":
                messages = list(opening)
            elif line:
                asked = [*messages, {"role": "user", "content": line}]
                try:
                    messages = [*asked, {"role": "assistant", "content": runner.run(_show(ask, asked))}]
                except KeyboardInterrupt:
                    if not is_live:
                        raise
                    print("[stopped, and forgotten]")
                except FerruleError as error:
                    print(f"ferrule: {error}", file=sys.stderr)
                    status = int(not is_live)
    return status


def _next_line(is_live: bool) -> str | None:
    try:
        return input("> " if is_live else "").strip()
    except EOFError:
        return None


async def _show(ask: Ask, messages: list[Json]) -> str:
    answer, ending = "", None
    try:
        async with aclosing(ask(messages)) as pieces:
            async for text, reason in pieces:
                answer, ending = answer + text, reason or ending
                print(_CONTROLS.sub("\ufffd", text), end="", flush=True)
    finally:
        print(flush=True)
    if ending != "stop":
        print("[the answer ran out of tokens or was cut off; its end is missing]", file=sys.stderr)
    return answer


def _connect(options: argparse.Namespace, stack: ExitStack) -> Ask:
    from ferrule.extraction.task import Task

    schema, settings = Task(read_schema(options.schema)).schema if options.schema else None, engine_settings(options)
    fields = {name: value for name in ("temperature", "max_tokens") if (value := getattr(options, name)) is not None}
    if options.url:
        from ferrule.client.remote import CHAT, Remote, response_format

        remote = Remote(options.url, options.api_key)
        card = remote.choose_model(options.model)
        fields["model"] = card["id"]
        fields |= {} if schema is None else {"response_format": response_format(schema)}

        async def ask_remote(messages: list[Json]) -> AsyncGenerator[tuple[str, str | None]]:
            if "tuned" in card:  # it reads each text alone
                messages = [each for each in messages if each["role"] == "system"] + messages[-1:]
            async with aclosing(remote.stream_async(CHAT, fields | {"messages": messages})) as choices:
                async for choice in choices:
                    yield choice.get("delta", {}).get("content") or "", choice.get("finish_reason")

        return ask_remote
    from ferrule import AsyncLLM, SamplingParams

    params = SamplingParams(**fields, structured_outputs=None if schema is None else {"json": schema})
    llm = AsyncLLM(options.model or DEFAULT_MODEL, **settings)
    stack.callback(llm.close)

    async def ask_local(messages: list[Json]) -> AsyncGenerator[tuple[str, str | None]]:
        async with aclosing(llm.stream(messages, params)) as parts:
            async for part in parts:
                yield part.text, part.finish_reason

    return ask_local

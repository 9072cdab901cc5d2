"""`ferrule replay`: sends the requests of a level-3 JSON log again, and reports which answers differ."""

from __future__ import annotations

import argparse
import itertools
import json
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from ferrule.cli.common import API_KEY_HELP, positive
from ferrule.core.errors import StartupError, first_line
from ferrule.core.prompt_batch import is_batch
from ferrule.readers.encoding import detected_encoding

if TYPE_CHECKING:
    from ferrule.client.remote import Remote
    from ferrule.core.types import Json

Outcome = list[list[int]] | int  # each choice's tokens, or an error's status

_KNOWN_FORMATS = (1,)
_ROUTES = ("/generate", "/v1/completions", "/v1/chat/completions", "/v1/responses", "/v1/messages")
_OLLAMA_ROUTES = ("/api/chat", "/api/generate")
_NOT_RESENT = ("stream", "stream_options", "request_id", "rid", "model", "sampling_seed")


def declare(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("log", type=Path, metavar="LOG", help="a log file, or a folder of them")
    parser.add_argument("--url", default="http://127.0.0.1:8000", help="the server to ask (default %(default)s)")
    parser.add_argument("--api-key", help=API_KEY_HELP)
    parser.add_argument("--encoding", help="of the log (default: UTF-8, UTF-16 or Windows-1252)")
    parser.add_argument("--rid", action="append", help="replay only the request with this id")
    parser.add_argument(
        "--timeout", type=positive, default=3600, metavar="SECONDS", help="for each answer (default %(default)s)"
    )
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> int:
    from ferrule.client.remote import Remote

    remote, tally = Remote(options.url, options.api_key, options.timeout), Counter[str]()
    for where, line in _lines(options.log, options.encoding):
        try:
            record = json.loads(line)
            if record["event"] != "request.finished" or (options.rid and record["rid"] not in options.rid):
                continue
            generates = "replay" in record["obj"] and record["obj"]["replay"]["route"] in (*_ROUTES, *_OLLAMA_ROUTES)
            logged = _logged_outcome(record) if generates else None
            bodies = [] if logged is None else [_closing(record) | body for body in _bodies(record["obj"]["replay"])]
        except (ValueError, LookupError, TypeError, AttributeError):
            print(f"{where}: not a record of a JSON request log")
            tally["unreadable"] += 1
            continue
        if logged is None:
            tally["skipped"] += 1
        elif (now := _ask(remote, record["obj"]["replay"]["route"], bodies)) == logged:
            tally["same"] += 1
        else:
            print(f"{where}: {record['rid']!r} differs: {_difference(logged, now)}", flush=True)
            tally["differ"] += 1
    if not tally["same"] + tally["differ"]:
        raise StartupError(
            f"{options.log} has no request to replay; log with --log-requests-level 3 --log-requests-format json."
        )
    print(", ".join(f"{tally[name]} {name}" for name in ("same", "differ", "skipped", "unreadable")))
    return int(bool(tally["differ"] or tally["unreadable"]))


def _lines(log: Path, encoding: str | None) -> Iterator[tuple[str, str]]:
    """Those that are there at the start: the server may be writing the replayed requests to this same log."""
    try:
        paths = sorted(log.glob("*.log*")) if log.is_dir() else [log]
        for path, count in [(path, sum(1 for _ in _read(path, encoding))) for path in paths]:
            numbered = enumerate(itertools.islice(_read(path, encoding), count), 1)
            yield from ((f"{path.name}:{number}", line) for number, line in numbered if line.strip())
    except OSError as error:
        raise StartupError(f"{log} cannot be read ({first_line(error)}); give a request log.") from None
    except (UnicodeError, LookupError) as error:
        raise StartupError(f"{log} cannot be decoded ({first_line(error)}); give its --encoding.") from None


def _read(path: Path, encoding: str | None) -> Iterator[str]:
    with path.open(encoding=encoding or detected_encoding(path) or "utf-8") as text:
        yield from (line.lstrip("\ufeff") for line in text)


def _outs(record: Json) -> list[Json]:
    return record["out"] if isinstance(record["out"], list) else [record["out"]]


def _closing(record: Json) -> Json:
    """An answer may have been closed by its server's setting, which the request does not show."""
    return {"on_length": "close"} if any(out["meta_info"].get("closed_early") for out in _outs(record)) else {}


def _logged_outcome(record: Json) -> Outcome | None:
    """None where chance had a hand: an abort, a full queue, or a body that was never read or had no prompt."""
    outs = _outs(record)
    finishes = [out["meta_info"]["finish_reason"] for out in outs]
    if None in finishes:
        return None
    if aborts := [finish for finish in finishes if finish["type"] == "abort"]:
        status: int | None = aborts[0].get("status_code")
        return status if status in (400, 500) and record["obj"]["replay"]["body"] else None
    return [out["output_ids"] for out in outs]


def _bodies(replay: Json) -> Iterator[Json]:
    """Each prompt had a seed of its own, so a batch of completions is sent one by one."""
    if replay["format"] not in _KNOWN_FORMATS:
        raise StartupError(f"The log has format {replay['format']}, from a later release; upgrade Ferrule.")
    body, seeds = {name: value for name, value in replay["body"].items() if name not in _NOT_RESENT}, replay["seeds"]
    adapters = replay.get("adapters")
    if today := replay.get("today"):
        body["chat_template_kwargs"] = (body.get("chat_template_kwargs") or {}) | {"today": today}
    if not seeds:
        yield replay["body"]
    elif replay["route"] == "/generate":
        given = body.get("sampling_params")
        each = given if isinstance(given, list) else [given] * len(seeds)
        seeded = [(params or {}) | {"seed": seed} for params, seed in zip(each, seeds, strict=True)]
        own = {"sampling_params": seeded} | ({"lora_path": adapters} if adapters else {})
        yield body | {name: values if len(seeds) > 1 else values[0] for name, values in own.items()}
    elif replay["route"] in _OLLAMA_ROUTES:
        seeded_options = (body.get("options") or {}) | {"seed": seeds[0]}
        adapter = {"lora_path": adapters[0]} if adapters else {}
        yield body | {"options": seeded_options, "stream": False, "return_token_ids": True} | adapter
    else:
        prompts: list[Json] = [{}]
        if len(seeds) > 1:
            sent = {name: value for name in ("prompt_embeds", "prompt") if (value := body.pop(name, None))}
            prompts = [{name: each} for name, value in sent.items() for each in (value if is_batch(value) else [value])]
        for prompt, seed in zip(prompts, seeds, strict=True):
            yield (
                body
                | prompt
                | {"seed": seed, "return_token_ids": True}
                | ({"lora_path": adapters[0]} if adapters else {})
            )


def _ask(remote: Remote, route: str, bodies: list[Json]) -> Outcome:
    from ferrule.client.replies import check_key

    answers = []
    for body in bodies:
        check_key(reply := remote.send(route, body))
        if reply.status_code != 200 or "json" not in reply.headers.get("content-type", ""):
            return reply.status_code
        try:
            content = reply.json()
            items = content if isinstance(content, list) else content.get("choices", [content])
            answers += [item.get("output_ids", item.get("token_ids", [])) for item in items]
        except (ValueError, TypeError, AttributeError):
            raise StartupError(f"{reply.url} does not answer as Ferrule does; correct --url.") from None
    return answers


def _difference(logged: Outcome, now: Outcome) -> str:
    if isinstance(logged, int) or isinstance(now, int):
        return "status {} is now {}".format(*(each if isinstance(each, int) else 200 for each in (logged, now)))
    for choice, (old, new) in enumerate(zip(logged, now, strict=False)):
        if old != new:
            same = itertools.takewhile(lambda pair: pair[0] == pair[1], zip(old, new, strict=False))
            return f"choice {choice}, from token {len(list(same))}"
    return f"{len(logged)} choices are now {len(now)}"

"""The one port before several replicas. It only chooses, relays and merges: every rule is a replica's."""

from __future__ import annotations

import asyncio
import json
import re
from collections.abc import Awaitable, Callable, Sequence
from contextlib import aclosing, suppress
from dataclasses import replace

from starlette.datastructures import Headers
from starlette.types import Receive, Scope, Send

from ferrule.cluster import link, merging
from ferrule.cluster.link import Lost, RelayedRequest, Reply
from ferrule.cluster.supervisor import Replica
from ferrule.core.concurrency import unless
from ferrule.core.errors import FerruleError, Unavailable
from ferrule.server.dialects.openai.responses import NamedEvents
from ferrule.server.estimate import SCOPE_KEY, Estimate
from ferrule.server.projects.routes import PROJECTS_PATH
from ferrule.server.routes import CHANGING_PATHS, STORING_PREFIXES, WORKING_PATHS, dialect_at
from ferrule.server.wire import MAX_BODY_BYTES, parse_body, unless_disconnected
from ferrule.serving.service import new_id

_ESTIMATED_BYTES = 256 << 10
_ESTIMATE_SECONDS = 2
_RANK_IN_FORM = re.compile(rb'name="(?:data_parallel_rank|routed_dp_rank)"\r\n\r\n(\d{1,4})\r\n')
_LOADS, _UNLOADS, _CONFIGURES = "/v1/load_lora_adapter", "/v1/unload_lora_adapter", "/configure_logging"


class Front:
    def __init__(self, replicas: Sequence[Replica]) -> None:
        self._replicas = replicas
        self._changes: dict[object, RelayedRequest] = {}  # what a restarted replica has missed
        self._changing = asyncio.Lock()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        is_storing = scope["path"].startswith(STORING_PREFIXES)
        body = b"" if is_storing else await _read_body(scope, receive)
        if body is None:
            return
        call = RelayedRequest.of(scope, body, more_body=is_storing)
        try:
            if is_storing:
                await self._pass_through(call, receive, send)
            elif scope["path"] in CHANGING_PATHS or scope["path"] in merging.MERGERS:
                await _send_whole(await self._ask_all(call), send)
            elif scope["path"] in WORKING_PATHS and scope["method"] in ("POST", "PUT"):
                await unless_disconnected(self._ask_one(call, send), receive)
            elif reply := await unless_disconnected(self._ask_any(call), receive):
                await send({"type": "http.response.start", "status": reply.status, "headers": reply.headers})
                await send({"type": "http.response.body", "body": reply.body})
        except FerruleError as error:
            request_id = new_id()
            await dialect_at(scope["path"]).error_response(error, {"x-request-id": request_id}, request_id)(
                scope, receive, send
            )

    async def restore(self, replica: Replica) -> None:
        async with self._changing:
            with suppress(Lost):
                for call in self._changes.values():
                    await link.whole_reply(replica.address, call)
                replica.is_live = True

    def _live(self) -> list[Replica]:
        if live := [replica for replica in self._replicas if replica.is_live]:
            return live
        raise Unavailable("No replica is running.")

    async def _ask_any(self, call: RelayedRequest) -> Reply:
        """For a route that changes nothing, and so can be asked again."""
        for replica in self._live():
            if reply := await _reply_unless_stalled(replica, call):
                return reply
        raise Unavailable("No replica answers.")

    async def _pass_through(self, call: RelayedRequest, receive: Receive, send: Send) -> None:
        """Any replica has the data folder. A file is too large to hold, and a change must not be made twice."""
        # With --no-store, only the replica that made a project has it.
        is_project = call.scope["path"].startswith(PROJECTS_PATH)
        replica = min(self._live(), key=lambda each: (not each.is_up, each.rank if is_project else each.queued_tokens))
        has_begun = False
        try:
            async with aclosing(link.messages(replica.address, call, receive)) as stream:
                async for message in stream:
                    has_begun = True
                    await send(message)
        except Lost:
            if not has_begun:  # otherwise the reply falls short of its length, which tells the client
                raise Unavailable(f"Replica {replica.rank} has died; send the request again.") from None

    async def _ask_one(self, call: RelayedRequest, send: Send) -> None:
        replica, estimate = await self._choose(call)
        replica.queued_tokens += (owed := estimate.uncached + estimate.answer)
        sent = 0  # the head, and then a message for each event
        try:
            async with aclosing(link.messages(replica.address, call)) as stream:
                async for message in stream:
                    if message.get("more_body") and owed > estimate.answer:  # the prompt has been computed
                        replica.queued_tokens, owed = replica.queued_tokens - estimate.uncached, estimate.answer
                    sent += 1
                    await send(message)
        except Lost:
            error = Unavailable(f"Replica {replica.rank} has died; send the request again.")
            if not sent:
                raise error from None
            dialect = dialect_at(call.scope["path"])
            if isinstance(dialect, NamedEvents):
                last = dialect.frame(dialect.error_event(error, "", sent - 1))
            else:
                last = dialect.frame(dialect.error_body(error, "") | {"type": "error"})
            await send({"type": "http.response.body", "body": last + dialect.end_of_stream})
        finally:
            replica.queued_tokens -= owed

    async def _choose(self, call: RelayedRequest) -> tuple[Replica, Estimate]:
        candidates = self._live()
        if (rank := _pinned_rank(call)) in range(len(self._replicas)):  # any replica refuses another rank
            candidates = [replica for replica in candidates if replica.rank == rank]
        candidates = [replica for replica in candidates if replica.is_up] or candidates
        estimates = await asyncio.gather(*(_estimate(replica, call) for replica in candidates))
        offers = [(replica, estimate) for replica, estimate in zip(candidates, estimates, strict=True) if estimate]
        if not offers:
            raise Unavailable("No replica that could take this request is running.")
        return min(offers, key=lambda offer: offer[0].queued_tokens + offer[1].uncached)

    async def _ask_all(self, call: RelayedRequest) -> Reply:
        path = call.scope["path"]
        if path not in (_LOADS, _UNLOADS, _CONFIGURES):
            reply = await self._gather(call, _reply_unless_stalled)
            if path in CHANGING_PATHS and reply.status == 200:
                self._require_all_up("the others have done it")
            return reply
        self._require_all_up("nothing was changed")
        async with self._changing:
            reply = await self._gather(call, _reply)  # once it is sent, a replica must take it or die
            if reply.status == 200 and call.body and call.scope["method"] != "OPTIONS":
                fields = parse_body(bytearray(call.body))
                key = (
                    frozenset(name for name in fields if fields[name] is not None)
                    if path == _CONFIGURES
                    else fields["lora_name"]
                )
                self._changes.pop(key, None)
                # An adapter from the launch is there again after a restart.
                again = fields | {"load_inplace": True} if path == _LOADS else fields
                self._changes[key] = replace(call, body=json.dumps(again).encode())
            return reply

    def _require_all_up(self, outcome: str) -> None:
        for replica in self._live():
            if not replica.is_up:
                raise Unavailable(f"Replica {replica.rank} does not answer, and {outcome}; send the request again.")

    async def _gather(
        self, call: RelayedRequest, ask: Callable[[Replica, RelayedRequest], Awaitable[Reply | None]]
    ) -> Reply:
        replies = list(filter(None, await asyncio.gather(*(ask(replica, call) for replica in self._live()))))
        if not replies:
            raise Unavailable("No replica answers.")
        merge, worst = merging.MERGERS.get(call.scope["path"]), max(replies, key=lambda reply: reply.status)
        if merge is None or worst.status != 200 or call.scope["method"] != "GET":
            return worst
        return replace(worst, body=merge([reply.body for reply in replies], self._replicas))


async def _reply(replica: Replica, call: RelayedRequest) -> Reply | None:
    with suppress(Lost):
        return await link.whole_reply(replica.address, call)
    return None


async def _reply_unless_stalled(replica: Replica, call: RelayedRequest) -> Reply | None:
    if not replica.is_up:
        return None
    return await unless(replica.stalled.wait(), _reply(replica, call))


async def _estimate(replica: Replica, call: RelayedRequest) -> Estimate | None:
    """None if the replica is gone. A body that is large or wrong gets a guess."""
    guess = Estimate.by_size(len(call.body))
    if len(call.body) > _ESTIMATED_BYTES:
        return guess
    try:
        async with asyncio.timeout(_ESTIMATE_SECONDS):
            reply = await link.whole_reply(replica.address, RelayedRequest(call.scope | {SCOPE_KEY: True}, call.body))
    except TimeoutError:
        return Estimate(MAX_BODY_BYTES, 0)  # a last resort
    except Lost:
        return None
    return Estimate(*json.loads(reply.body)) if reply.status == 200 else guess


def _pinned_rank(call: RelayedRequest) -> object:
    with suppress(ValueError):
        if (header := Headers(raw=call.scope["headers"]).get("x-data-parallel-rank")) is not None:
            return int(header)
        if b"_rank" not in call.body:
            return None
        if found := _RANK_IN_FORM.search(call.body):
            return int(found[1])
        fields = parse_body(bytearray(call.body))
        return next(
            (fields[name] for name in ("data_parallel_rank", "routed_dp_rank") if fields.get(name) is not None), None
        )
    return None


async def _read_body(scope: Scope, receive: Receive) -> bytes | None:
    """Just enough of one that is too large for a replica to refuse it. None after a disconnect."""
    body = bytearray()
    more = int(Headers(scope=scope).get("content-length", 0)) <= MAX_BODY_BYTES
    while more and len(body) <= MAX_BODY_BYTES:
        message = await receive()
        if message["type"] == "http.disconnect":
            return None
        body += message.get("body", b"")
        more = message.get("more_body", False)
    return bytes(body)


async def _send_whole(reply: Reply, send: Send) -> None:
    headers = [(name, value) for name, value in reply.headers if name != b"content-length"]
    headers.append((b"content-length", b"%d" % len(reply.body)))
    await send({"type": "http.response.start", "status": reply.status, "headers": headers})
    await send({"type": "http.response.body", "body": reply.body})

"""The life of a request: wait its turn, load, build the prompt, forward, capture, commit."""

import asyncio
import time
from collections.abc import Awaitable
from contextlib import suppress

from starlette.types import Receive, Send

from ..ask import Ask
from ..call import Call, Forward
from ..errors import ApiError
from ..history.log import Log
from ..memory import Memory
from ..messages import Message
from ..prompt.prompt import Prompt
from ..stores import Key
from ..support.deadline import Deadline
from .capture import Capture
from .exchange import Exchange
from .gates import Ticket

SUMMARY_WAIT_SECONDS = 10.0


class Flow:
    """Answers one call. Unless the caller is `trusted`, nothing is written before `forward` accepts it."""

    _exchange: Exchange

    def __init__(self, memory: Memory, call: Call, forward: Forward, ask: Ask, trusted: bool) -> None:
        self._memory = memory
        self._call = call
        self._forward = forward
        self._ask = ask
        self._may_write = trusted and call.mode != "read-only"
        self._key = Key(call.tenant, call.conversation or "")
        self._committing: asyncio.Task[None] | None = None

    async def __call__(self, receive: Receive, send: Send) -> None:
        capture = Capture(self._call, send)
        try:
            with Deadline() as departure:
                watcher = asyncio.create_task(_watch(receive, capture, departure))
                try:
                    await self._run(capture)
                finally:
                    watcher.cancel()
        except ApiError as error:
            await capture.fail(error)
        except asyncio.CancelledError:
            await capture.fail(ApiError(503, "The server is shutting down.", "shutting_down"))
            raise
        except Exception:
            if not departure.expired:
                await capture.fail(ApiError(500, "The server failed unexpectedly."))
                raise
            if self._call.outcome == "error":
                self._call.outcome = "abandoned"
        finally:
            capture.commit = None  # It refers back to us, and a cycle would keep the request in memory.

    async def _run(self, capture: Capture) -> None:
        call, memory = self._call, self._memory
        if not call.has_memory:
            return await self._send(capture, None)
        if call.mode == "read-only":
            return await self._answer(capture, await self._prepare(None))
        ticket = memory.gates.ticket(self._key)
        try:
            horizon = (await memory.logs.load(self._key)).length if ticket.queued else None
            await ticket.enter(memory.queue_seconds)
            prompt = await self._prepare(horizon)
            capture.commit = lambda reply: self._start_commit(ticket, reply)
            await self._answer(capture, prompt)
        finally:
            if not self._committing:  # Otherwise the commit releases it.
                ticket.release()

    async def _prepare(self, horizon: int | None) -> Prompt:
        logs, summarizer = self._memory.logs, self._memory.summarizer
        log = await logs.load(self._key)
        horizon = log.length if horizon is None else horizon
        if logs.ttl and self._may_write:
            log = await logs.touch(log)
        prompt = await self._open(log).prepare(horizon)
        if prompt.gap and not prompt.pinned:
            if self._may_write:
                await summarizer.start_if_due(log, self._exchange.policy, self._ask)
            if await summarizer.wait(self._key, SUMMARY_WAIT_SECONDS):
                prompt = await self._open(await logs.load(self._key)).prepare(horizon)
        return prompt

    def _open(self, log: Log) -> Exchange:
        self._exchange = Exchange(self._memory.logs, self._memory.recaller, self._call, log)
        return self._exchange

    async def _answer(self, capture: Capture, prompt: Prompt) -> None:
        try:
            await self._send(capture, prompt)
        except ApiError as error:
            if capture.started or not (smaller := await self._exchange.concede(error)):
                raise
            await self._send(capture, smaller)
        finally:
            await capture.interrupt()

    def _send(self, capture: Capture, prompt: Prompt | None) -> Awaitable[None]:
        call = self._call
        call.prompt, call.sent_at = prompt, call.sent_at or time.perf_counter()
        if call.conversation is not None:
            capture.headers = _headers(call, prompt)
        return self._forward(call, capture.send)

    def _start_commit(self, ticket: Ticket, reply: Message) -> Awaitable[None]:
        self._committing = self._memory.commits.start(self._commit(ticket, reply, self._committing))
        return asyncio.shield(self._committing)  # A client that leaves must not cancel the write.

    async def _commit(self, ticket: Ticket, reply: Message, earlier: asyncio.Task[None] | None) -> None:
        exchange, began = self._exchange, time.perf_counter()
        try:
            if earlier:
                await asyncio.wait([earlier])
            if ticket.deleted:
                return
            await exchange.commit(reply)
            if exchange.policy.policy == "summary":
                with suppress(ApiError):
                    await self._memory.summarizer.start_if_due(exchange.log, exchange.policy, self._ask)
        finally:
            ticket.release()
            self._call.commit_seconds += time.perf_counter() - began


async def _watch(receive: Receive, capture: Capture, departure: Deadline) -> None:
    """Cancel the request as soon as its client leaves."""
    while (await receive())["type"] != "http.disconnect":
        pass
    if not capture.finished:
        departure.expire()


def _headers(call: Call, prompt: Prompt | None) -> list[tuple[bytes, bytes]]:
    policy = call.profile.policy
    headers = [
        (b"x-conversation-id", (call.conversation or "").encode()),
        (b"x-memory-policy", policy.policy.encode()),
        (b"x-memory-turns", b"%d" % (len(prompt.history) if prompt else 0)),
        (b"x-memory-tokens", b"%d" % (prompt.tokens if prompt else 0)),
    ]
    if prompt and policy.recall:
        headers.append((b"x-memory-recalled", b"%d" % len(prompt.pin.recalled)))
    if prompt and prompt.gap:
        headers.append((b"x-memory-gap", b"%d" % prompt.gap))
    return headers

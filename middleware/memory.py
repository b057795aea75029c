"""The life of a request: wait its turn, load, build the prompt, forward, capture, commit."""

import asyncio
import time
from collections.abc import Awaitable
from contextlib import suppress

from starlette.types import Receive, Send

from .ask import Ask
from .call import Call, Forward, Profile
from .capture import Capture
from .errors import ApiError
from .exchange import Exchange
from .gates import Gates, Ticket
from .log import Deleted
from .logs import Logs
from .messages import Message
from .prompt import Prompt
from .recall import Recaller
from .stores import Key, Store
from .summarizer import Summarizer
from .tokens import encoding
from .wire.chat import CHAT
from .work import Tasks

QUEUE_SECONDS = 60.0
SUMMARY_WAIT_SECONDS = 10.0


class Memory:
    """Everything that outlives a request. `ttl` must be the one that the store was given."""

    def __init__(self, store: Store, ttl: float | None = None) -> None:
        self.store = store
        self.logs = Logs(store, ttl)
        self.queue_seconds = QUEUE_SECONDS
        self._gates = Gates()
        self._recaller = Recaller()
        self._summarizer = Summarizer(self.logs)
        self._commits = Tasks()

    async def open(self) -> None:
        await asyncio.to_thread(encoding)
        await self.store.open()

    async def close(self) -> None:
        # A server may end its lifespan before the streams that it cancelled have stored their text.
        with suppress(TimeoutError):
            async with asyncio.timeout(10):
                while self._gates:
                    await asyncio.sleep(0.01)
        await self._commits.drain()
        await self._summarizer.close()
        await self.store.close()

    async def handle(
        self, call: Call, forward: Forward, ask: Ask, receive: Receive, send: Send, trusted: bool
    ) -> None:
        """Answer a call. Unless it is `trusted`, nothing is written before `forward` has accepted it."""
        capture = Capture(call, send)
        if call.conversation is not None:
            capture.headers = _headers(call, None)
        try:
            async with asyncio.timeout(None) as departure:
                watcher = asyncio.create_task(_watch(receive, capture, departure))
                try:
                    if call.conversation is None or call.profile.policy.policy == "none":
                        call.sent_at = time.perf_counter()
                        await forward(call, capture.send)
                    else:
                        await self._turn(call, forward, ask, capture, trusted)
                finally:
                    watcher.cancel()
        except ApiError as error:
            await capture.fail(error)
        except asyncio.CancelledError:
            await capture.fail(ApiError(503, "The server is shutting down.", "shutting_down"))
            raise
        except Exception:
            if not departure.expired():
                await capture.fail(ApiError(500, "The server failed unexpectedly."))
                raise
            if call.outcome == "error":
                call.outcome = "abandoned"

    async def preview(self, key: Key, profile: Profile, question: str) -> Prompt:
        """The prompt that a new question would be given."""
        call = Call(
            CHAT,
            {"messages": [{"role": "user", "content": question}]},
            profile,
            profile.target,
            mode="append",
        )
        log = await self.logs.load(key)
        return await Exchange(self.logs, self._recaller, call, log).prepare(log.length)

    async def delete(self, key: Key) -> bool:
        existed = await self.store.delete(key)
        self._summarizer.cancel(key)
        self.logs.forget(key)
        self._recaller.forget(key)
        return self._gates.void(key) or existed

    async def _turn(self, call: Call, forward: Forward, ask: Ask, capture: Capture, trusted: bool) -> None:
        key = Key(call.tenant, call.conversation or "")
        if call.mode == "read-only":
            return await _answer(await self._prepare(call, key, None, None), call, forward, capture)
        ticket = self._gates.ticket(key)
        commits: list[asyncio.Task[None]] = []

        def commit(reply: Message) -> Awaitable[None]:
            # A client that leaves must not cancel the write.
            commits.append(
                self._commits.start(self._commit(call, exchange, ticket, ask, reply, commits[-1:]))
            )
            return asyncio.shield(commits[-1])

        try:
            horizon = (await self.logs.load(key)).length if ticket.queued else None
            await ticket.enter(self.queue_seconds)
            exchange = await self._prepare(call, key, horizon, ask if trusted else None)
            capture.commit = commit
            await _answer(exchange, call, forward, capture)
        finally:
            if not commits:  # Otherwise the commit releases it.
                ticket.release()

    async def _prepare(self, call: Call, key: Key, horizon: int | None, ask: Ask | None) -> Exchange:
        """`ask` is given if this request may write before the provider has answered."""
        log = await self.logs.load(key)
        horizon = log.length if horizon is None else horizon
        if ask and self.logs.ttl:
            log = await self.logs.touch(log)
        exchange = Exchange(self.logs, self._recaller, call, log)
        call.prompt = await exchange.prepare(horizon)
        if call.prompt.gap:
            if ask:
                await self._summarizer.start_if_due(log, call.profile.policy, ask)
            if await self._summarizer.wait(key, SUMMARY_WAIT_SECONDS):
                exchange = Exchange(self.logs, self._recaller, call, await self.logs.load(key))
                call.prompt = await exchange.prepare(horizon)
        return exchange

    async def _commit(
        self,
        call: Call,
        exchange: Exchange,
        ticket: Ticket,
        ask: Ask,
        reply: Message,
        earlier: list[asyncio.Task[None]],
    ) -> None:
        began = time.perf_counter()
        try:
            if earlier:
                await asyncio.wait(earlier)
            if not ticket.deleted:
                await exchange.commit(reply)
                if call.profile.policy.policy == "summary":
                    with suppress(ApiError):
                        await self._summarizer.start_if_due(exchange.log, call.profile.policy, ask)
        except Deleted:
            pass
        finally:
            ticket.release()
            call.commit_seconds += time.perf_counter() - began


async def _answer(exchange: Exchange, call: Call, forward: Forward, capture: Capture) -> None:
    try:
        capture.headers = _headers(call, call.prompt)
        call.sent_at = time.perf_counter()
        try:
            await forward(call, capture.send)
        except ApiError as error:
            if capture.started or not (prompt := await exchange.concede(error)):
                raise
            call.prompt, capture.headers = prompt, _headers(call, prompt)
            await forward(call, capture.send)
    finally:
        await capture.interrupt()


async def _watch(receive: Receive, capture: Capture, departure: asyncio.Timeout) -> None:
    """Cancel the request as soon as its client leaves."""
    while (await receive())["type"] != "http.disconnect":
        pass
    if not capture.finished:
        departure.reschedule(0)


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

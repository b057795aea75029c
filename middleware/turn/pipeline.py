"""The steps of one request, in order.

1. Wait for the conversation's gate, so that the request sees the turn before it.
2. Load the log, check that it is not another user's, and build the prompt (`Exchange`).
3. Open the upstream. If it refuses, `Retries` may offer another prompt.
4. Pass the reply on (`Capture`), which commits the exchange just before the reply's end. If another
   replica has written meanwhile, `Logs.write` has the exchange planned again, and it goes at the new end.
5. Start a summary if one is due, release the gate, and send the end.
   If recall has a model, start to embed what is new.

A client that leaves cancels all of this but a commit, which runs as a task of its own. Any text that it
was already streamed is then stored, marked as interrupted.
"""

import asyncio
import time
from collections.abc import Awaitable
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from ..errors import ApiError, shutting_down
from ..history.access import Author
from ..history.log import Log
from ..history.logs import Logs
from ..history.notes import Notes
from ..history.records import Spent
from ..messages import Message
from ..prompt import MemoryPrompt, PassThrough, Prompt
from ..recall import Recaller
from ..summaries import FindModel, Summarizer
from ..support import Deadline, Tasks
from ..wire import Headers
from .capture import Capture, Commit
from .client import Client
from .exchange import Exchange
from .gates import Gates, Ticket
from .report import TurnReport
from .request import TurnRequest
from .retries import Retries
from .upstream import Upstream

SUMMARY_WAIT_SECONDS = 10.0

_TIMEOUT_MARGIN = 0.25  # Seconds before an SDK's time-out from which a reply may come too late for it.


class Services(NamedTuple):
    """What all the requests of a process share."""

    logs: Logs
    notes: Notes
    gates: Gates
    recaller: Recaller
    summarizer: Summarizer
    commits: Tasks


class Pipeline:
    """Answers one request. `summary_model` gives the model that would summarise its conversation."""

    def __init__(
        self,
        services: Services,
        request: TurnRequest,
        upstream: Upstream,
        summary_model: FindModel,
        client: Client,
    ) -> None:
        self._services = services
        self._request = request
        self._key = request.key
        self._upstream = upstream
        self._summary_model = summary_model
        self._client = client
        self._report = TurnReport(request)
        self._author: Author | None = None
        self._capture: Capture | None = None
        self._committing: asyncio.Task[None] | None = None

    async def run(self) -> TurnReport:
        """Whatever goes wrong, the client is told. Only a cancellation is raised."""
        try:
            with Deadline() as departure:  # It has no time limit, and expires when the client leaves.
                stop_watching = self._client.watch(departure)
                try:
                    if departure.expired:  # It has left already. That takes effect at the first wait.
                        await asyncio.sleep(0)
                    await self._answer()
                finally:
                    stop_watching()
        except ApiError as error:
            error.detach()
            await self._fail(error)
        except asyncio.CancelledError:
            await self._fail(shutting_down())
            raise
        except Exception as error:
            if not departure.expired:
                self._report.crash = error
                await self._fail(ApiError(500, "The server failed unexpectedly."))
            elif self._report.outcome == "error":
                self._report.outcome = "abandoned"
        finally:
            self._capture = None  # It refers back to us, and a cycle would keep the request in memory.
        return self._report

    async def _answer(self) -> None:
        request = self._request
        if not request.has_memory:
            return await self._forward(PassThrough(request.route.system, request.is_heavy), commit=None)
        is_read_only = request.headers.mode == "read-only"
        ticket = None if is_read_only else self._services.gates.ticket(self._key, request.user)
        try:
            await self._answer_from_memory(ticket)
        finally:
            if not self._committing:  # Otherwise the commit does these.
                if ticket:
                    ticket.release()
                self._services.logs.reweigh(self._key)

    async def _answer_from_memory(self, ticket: Ticket | None) -> None:
        exchange, prompt = await self._prepare(ticket)
        retries = Retries(self._request, exchange)
        while True:
            commit = partial(self._start_commit, ticket, exchange, prompt) if ticket else None
            try:
                await self._forward(prompt, commit)
                return
            except ApiError as error:
                has_begun = self._capture is not None
                if has_begun or not (next_prompt := await retries.after(error, prompt)):
                    raise
                error.detach()
                prompt = next_prompt
            finally:
                if self._capture:
                    retries.accepted()
                    if embedder := self._request.route.embedder:
                        self._services.recaller.meanings.catch_up(self._request.key, embedder)

    async def _prepare(self, ticket: Ticket | None) -> tuple[Exchange, MemoryPrompt]:
        logs, summarizer, key = self._services.logs, self._services.summarizer, self._key
        may_write_early = ticket is not None and self._request.is_authenticated
        log_at_arrival = await self._load() if ticket and ticket.is_queued else None
        if ticket:
            await ticket.enter()
        log = await self._load_after_wait(log_at_arrival, ticket) if log_at_arrival else await self._load()
        length_at_arrival = (log_at_arrival or log).length
        if ticket:  # Better to refuse now than to pay for a reply that cannot be stored.
            await logs.store.ensure_writable()
        if may_write_early and logs.ttl:
            log = await logs.renew(log)

        exchange, prompt = await self._begin(log, length_at_arrival)
        if prompt.gap and not prompt.is_pinned:  # Some turns are neither in it nor summarised yet.
            if may_write_early:
                await summarizer.start_if_due(log, exchange.policy, prompt, self._summary_model)
            if await summarizer.wait(key, SUMMARY_WAIT_SECONDS):
                return await self._begin(await self._load_after_wait(log, ticket), length_at_arrival)
        return exchange, prompt

    async def _load(self) -> Log:
        logs, request = self._services.logs, self._request
        log = await logs.load(self._key)
        if self._author:
            self._author.actor.check(log.key, log.head)
        elif request.headers.user:
            self._author = await logs.admit(log, request.actor)
        return log

    async def _load_after_wait(self, before: Log, ticket: Ticket | None) -> Log:
        """A delete in another process cannot tell our gate, and this turn must not undo it."""
        logs = self._services.logs
        log = await self._load()
        if ticket and await logs.was_deleted(before, log) and not logs.has_expired(before):
            ticket.is_deleted = True
        return log

    async def _begin(self, log: Log, length_at_arrival: int) -> tuple[Exchange, MemoryPrompt]:
        services, request = self._services, self._request
        exchange = await Exchange.begin(request, log, services.logs, services.recaller, length_at_arrival)
        if self._author:
            exchange.add_user(await services.notes.for_turn(log, request.user), self._author)
        return exchange, await exchange.prompt()

    def _forward(self, prompt: Prompt, commit: Commit | None) -> Awaitable[None]:
        call = self._call_upstream(prompt, commit)
        # Each chunk resumes every coroutine of its task, so a stream gets a task with few of them.
        return asyncio.create_task(call) if self._request.body.get("stream") else call

    async def _call_upstream(self, prompt: Prompt, commit: Commit | None) -> None:
        report, client = self._report, self._client
        report.prompt = prompt
        report.sent_at = report.sent_at or time.perf_counter()
        if self._request.conversation is not None:
            client.headers = _memory_headers(self._request, report.memory)
        try:
            async with self._upstream.open(self._request, prompt, client.keep_alive) as reply:
                report.first_byte_at = time.perf_counter()
                self._capture = Capture(reply, client, commit, report)
                await self._capture.run()
        finally:
            if self._capture:
                await self._capture.keep_partial()

    def _start_commit(
        self, ticket: Ticket, exchange: Exchange, prompt: MemoryPrompt, reply: Message | None, spent: Spent
    ) -> Awaitable[None]:
        work = self._commit(ticket, exchange, prompt, reply, spent, after=self._committing)
        self._committing = self._services.commits.start(work)
        return asyncio.shield(self._committing)

    async def _commit(
        self,
        ticket: Ticket,
        exchange: Exchange,
        prompt: MemoryPrompt,
        reply: Message | None,
        spent: Spent,
        after: asyncio.Task[None] | None,
    ) -> None:
        began = time.perf_counter()
        try:
            if after:
                await asyncio.wait([after])
            if ticket.is_deleted:
                return None
            if reply is None:
                return await exchange.add_usage(spent)
            await exchange.commit(prompt, reply, spent, self._sdk_may_have_timed_out())
            if self._may_have_missed_reply():
                exchange.mark_unconfirmed()
            if exchange.policy.policy == "summary":
                with suppress(ApiError):
                    await self._services.summarizer.start_if_due(
                        exchange.log, exchange.policy, prompt, self._summary_model
                    )
        finally:
            ticket.release()
            self._report.commit_seconds += time.perf_counter() - began

    def _sdk_may_have_timed_out(self) -> bool:
        """Whether the client's SDK is about to give up waiting for the reply to begin, or just has."""
        timeout = self._request.headers.timeout
        if not timeout:
            return False
        began = self._report.first_byte_at if self._client.is_streaming else time.perf_counter()
        return began - self._request.arrived > timeout - min(_TIMEOUT_MARGIN, timeout / 4)

    def _may_have_missed_reply(self) -> bool:
        """A client may close a stream as soon as it has had enough, but a whole body it needs."""
        return self._client.has_left and not self._client.is_streaming

    async def _fail(self, error: ApiError) -> None:
        if self._client.is_done:
            return None
        if self._capture and self._capture.has_sent_end:  # An error would have the client ask again.
            return await self._client.end(b"")
        if self._report.outcome == "complete":
            self._report.outcome = "error"
        await self._client.fail(error, self._capture.last_events if self._capture else None)


def _memory_headers(request: TurnRequest, prompt: MemoryPrompt | None) -> Headers:
    policy = request.route.policy
    headers = [
        (b"x-conversation-id", (request.conversation or "").encode()),
        (b"x-memory-policy", policy.policy.encode()),
        (b"x-memory-turns", b"%d" % (len(prompt.history) if prompt else 0)),
        (b"x-memory-tokens", b"%d" % (prompt.tokens if prompt else 0)),
    ]
    if prompt and policy.recall:
        headers.append((b"x-memory-recalled", b"%d" % len(prompt.origins)))
    if prompt and prompt.gap:
        headers.append((b"x-memory-gap", b"%d" % prompt.gap))
    return headers

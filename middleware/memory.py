"""The one door to the memory, for the gateway, the embedded middleware, the API and the command line."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress

from starlette.types import Receive, Send

from .errors import ApiError
from .history import CACHE_BYTES, Actor, Conversation, Log, check_tenant, note_key
from .history.cache import sweep_regularly
from .history.catalog import Catalog
from .history.erasure import Eraser
from .history.logs import Logs
from .history.notes import Note, Notes
from .history.records import Quote
from .messages.tokens import encoding
from .prompt import MemoryPrompt
from .recall import Recaller
from .recall.past import Quotation, read_quotations
from .stores import Head, Key, Store
from .summaries import FindModel, Summarizer
from .support import Observer, Tasks, all_of
from .turn import RouteMemory, TurnReport, TurnRequest, Upstream
from .turn.client import Client, Line
from .turn.exchange import Exchange
from .turn.gates import QUEUE_SECONDS, Gates
from .turn.pipeline import Pipeline, Services
from .turn.request import MemoryHeaders
from .wire import CHAT_IN

__all__ = ["QUEUE_SECONDS", "Memory"]

_CLOSE_SECONDS = 10
_ERASED_AT_ONCE = 16


class Memory:
    """A store, and all that outlives a request. `ttl` must be the one that the store was given."""

    def __init__(
        self,
        store: Store,
        ttl: float | None = None,
        cache_bytes: int = CACHE_BYTES,
        observer: Observer | None = None,
    ) -> None:
        self.store = store
        logs = Logs(store, ttl, cache_bytes)
        self.notes = Notes(logs)
        self.catalog = Catalog(logs)
        self._eraser = Eraser(logs)
        observer = observer or Observer()
        recaller = Recaller(logs, cache_bytes, observer)
        summarizer = Summarizer(logs, observer)
        self._services = Services(logs, self.notes, Gates(), recaller, summarizer, Tasks())
        self._sweeping: asyncio.Task[None] | None = None

    async def open(self) -> None:
        """Get ready to answer requests."""
        if not self._sweeping:
            caches = self._services.logs.cache, self._services.recaller.meanings.shelf.cache
            self._sweeping = asyncio.create_task(sweep_regularly(*caches))
        await asyncio.to_thread(encoding)
        await self.store.open()

    async def close(self) -> None:
        if self._sweeping:
            self._sweeping.cancel()
            self._sweeping = None
        # A server may end its lifespan before the streams that it cancelled have stored their text.
        with suppress(TimeoutError):
            async with asyncio.timeout(_CLOSE_SECONDS):
                while self._services.gates:
                    await asyncio.sleep(0.01)
        await self._services.commits.drain()
        await self._services.summarizer.close()
        await self._services.recaller.meanings.close()
        await self.store.close()

    def limit_queueing(self, seconds: float) -> None:
        """Set how long a request may wait for others in its conversation."""
        self._services.gates.queue_seconds = seconds

    async def answer(
        self,
        request: TurnRequest,
        upstream: Upstream,
        summary_model: FindModel,
        receive: Receive,
        send: Send,
        line: Line | None = None,
    ) -> TurnReport:
        """Send the client the upstream's reply, or an error, and store the turn."""
        client = Client(request.api, receive, send, line)
        return await Pipeline(self._services, request, upstream, summary_model, client).run()

    async def conversation(self, key: Key, actor: Actor | None = None) -> Conversation:
        """A conversation as it is now. One that does not exist has no `head`, and can be added to.

        Raises ApiError if it is not open to the actor, whose writes make it theirs.
        """
        check_tenant(key.tenant)
        logs = self._services.logs
        log = await logs.load(key)
        return Conversation(logs, log, await logs.admit(log, actor) if actor else None)

    async def preview(
        self, conversation: Conversation, route: RouteMemory, question: str, user: str, note: Note
    ) -> MemoryPrompt:
        """The prompt that a question would get, from a user with this note."""
        log, services = conversation.log, self._services
        body = {"messages": [{"role": "user", "content": question}]}
        headers = MemoryHeaders(user=user, mode="append")
        request = TurnRequest(api=CHAT_IN, body=body, route=route, tenant=log.key.tenant, headers=headers)
        exchange = await Exchange.begin(request, log, services.logs, services.recaller, log.length)
        exchange.add_user(note, author=None)
        return await exchange.prompt()

    async def quotations(self, past: Log, quotes: Sequence[Quote]) -> list[Quotation]:
        """What recall quoted for the reply that ends an earlier snapshot."""
        return await read_quotations(self._services.logs, past, quotes)

    async def rewind(self, conversation: Conversation, turns: int, last_message: str | None = None) -> None:
        """Supersede the last turns, and erase their vectors."""
        await conversation.rewind(turns, last_message)
        with suppress(ApiError):  # It has been rewound, and a client that tried again would lose more turns.
            await self._services.recaller.meanings.prune(conversation.log)

    async def restore(
        self, key: Key, head: Head | None, rows: list[bytes], created: int, updated: int, user: str = ""
    ) -> Head | None:
        """Append exported records after `head`. Returns the new head, or None if the log has moved on."""
        check_tenant(key.tenant)
        return await self._services.logs.append_rows(key, head, rows, created, updated, user)

    async def erase(self, key: Key, actor: Actor | None = None) -> bool:
        """Delete a conversation, and all that this process holds of it. False if the actor has none such."""
        services = self._services
        if actor and actor.user:
            head, _ = await self.store.tail(key, 0, 0)
            is_theirs = actor.may_open(head) if head else services.gates.is_only_used_by(key, actor.user)
            if not is_theirs:
                return False
        await services.recaller.erase(key)  # First, so that a crash leaves no vectors without their text.
        existed = await self.store.delete(key)
        services.summarizer.cancel(key)
        services.logs.forget(key)
        had_requests = services.gates.mark_deleted(key)
        await services.recaller.erase(key)  # Another request may have made more meanwhile.
        return existed or had_requests

    async def erase_message(self, conversation: Conversation, message_id: str) -> None:
        """Erase a message, its copies, and all that was made from it. It is safe to repeat."""
        await self._eraser.erase(conversation, message_id)
        self._services.summarizer.cancel(conversation.key)
        await self._services.recaller.forget_erased(conversation.log)

    async def erase_user(self, tenant: str, user: str) -> bool:
        """Delete a user's conversations and note. False if there were none.

        Deleting the note leaves a mark, which stops any first turn that is under way. That comes before each
        look for conversations, so a conversation is either found or never stored.
        """
        existed = False
        while True:
            existed |= await self.erase(note_key(check_tenant(tenant), user))
            page = await self.store.conversations(tenant, _ERASED_AT_ONCE, None, user)
            if not page:
                break
            existed = True
            await all_of([self.erase(Key(tenant, log_id)) for log_id, _ in page])
        self._services.recaller.forget_user(tenant, user)
        return existed

"""Passes a reply to the client, holding back its end until it is stored.

A client that has seen a reply's end may send its next request at once, to any replica. So the order is
always: read the end, commit, and only then send the end on. If the commit fails, the client gets an error
in its place.

Where the usage is known to follow the end, the end waits for it, so that one write stores both.

Only whole events are forwarded, so what is stored is what was delivered. Most events cannot end a reply.
Those go out unread, and are decoded later in batches. Over a `Line`, they go out without waking this task.
"""

from collections.abc import Awaitable, Callable
from functools import partial

from ..errors import ApiError
from ..history.records import Spent
from ..messages import INTERRUPTED, MODEL, Message, text_of
from ..support import HEAVY_BYTES, offload
from ..wire import MAX_REPLY, Read, Reply, blame_provider, reply_too_large, sse
from .client import Client, Line
from .report import TurnReport

Commit = Callable[[Message | None, Spent], Awaitable[None]]
"""Stores the exchange with this reply, or with None only adds usage. A later reply replaces the earlier."""

_BATCH_BYTES = 64 << 10


class Capture:
    """One reply. Call `run`, and `keep_partial` afterwards however that ended."""

    def __init__(self, reply: Reply, client: Client, commit: Commit | None, report: TurnReport) -> None:
        self.has_sent_end = False  # The client has the stream's last event, and the reply is stored.
        self._undelivered = b""  # After a failure: the good events that came in one read with it.
        self._reply = reply
        self._client = client
        self._commit = commit
        self._report = report
        self._decoder = reply.format.decoder()
        self._api = report.request.api
        self._echoed = report.request.echoed_fields()
        self._framer = sse.Framer()
        self._undecoded = bytearray()  # Events that the client has been sent.
        self._stored_size: int | None = None  # The decoder's size when its reply was last stored.
        self._stored_spent = Spent()
        self._waiting_end = b""  # The reply's end, while it waits for the usage.

    async def run(self) -> None:
        if self._reply.read:
            await self._pass_stream(self._reply.read)
        else:
            await self._pass_whole()

    async def keep_partial(self) -> None:
        """Store what the client has seen of a stream that did not reach its end."""
        if not self._reply.read or self._client.is_done:
            return
        try:
            self._catch_up()
        finally:
            if self._decoder.complete:
                await self._store()
                self._undelivered = self._waiting_end + self._undelivered
            elif self._commit and text_of(so_far := self._decoder.reply()).strip():
                self._report.outcome = "interrupted"
                await self._commit(
                    so_far | {MODEL: self._reply.model, INTERRUPTED: True}, self._newly_spent()
                )

    def last_events(self, error: ApiError) -> bytes:
        """What ends a stream that has failed."""
        ending = self._reply.error_events(error) if self._reply.error_events else b""
        return self._undelivered + (ending or self._api.error_event(error))

    async def _pass_whole(self) -> None:
        reply = self._reply
        if self._client.is_streaming:
            raise ApiError(502, "The provider answered a request for a stream without one.", "stream_broken")
        self._decoder.read(reply.body)
        await self._store()
        body = self._api.echo_in_body(self._echoed, reply.body) if self._echoed else reply.body
        await self._client.send_whole(reply.status, reply.headers, body)

    async def _pass_stream(self, read: Read) -> None:
        client = self._client
        await client.start_stream(self._reply.status, self._reply.headers)
        take = partial(self._pass_at_once, client.line) if client.line else None
        data = self._reply.body
        while data:
            if block := self._framer.feed(data):
                if self._needs_reading(block):
                    block = await self._inspect(block)
                else:
                    self._undecoded += block
                if block:
                    await client.write(self._with_echo(block) if self._echoed else block)
                    self.has_sent_end = self._decoder.ended
            data = await read(take)
        last = await self._inspect(sse.completed(self._framer.flush()), is_last=True)
        await client.end(self._with_echo(last) if self._echoed else last)

    def _pass_at_once(self, line: Line, data: bytes) -> bool:
        """The stream's `Take`, called as bytes come from the provider. If it declines, `read` gives them."""
        if not self._framer.is_block(data) or self._needs_reading(data):
            return False
        if not line.write_now(self._with_echo(data) if self._echoed else data):
            return False
        self._undecoded += data
        return True

    def _needs_reading(self, block: bytes) -> bool:
        if self._waiting_end or len(self._undecoded) + len(block) > _BATCH_BYTES:
            return True
        return self._decoder.may_end(block)

    async def _inspect(self, block: bytes, is_last: bool = False) -> bytes:
        """Decode events, and commit if they complete the reply. Returns those that may now be sent on."""
        decoder = self._decoder
        self._catch_up()
        events = await offload(len(block) > HEAVY_BYTES, lambda: list(sse.events(block)))
        good = end = 0
        try:
            for end, data in events:
                decoder.feed(data)
                good = end
            if is_last and not decoder.complete:
                raise ApiError(502, "The provider's stream ended before the reply did.", "stream_broken")
        except ApiError:
            self._undelivered = block[: end if decoder.pass_failure else good]
            raise
        if decoder.size > MAX_REPLY:
            self._commit = None
            raise reply_too_large()
        has_ended = decoder.ended or is_last
        is_first_end = decoder.complete and self._stored_size is None
        if is_first_end and not (has_ended or self._waiting_end) and self._awaits_usage():
            self._waiting_end = block
            return b""
        block, self._waiting_end = self._waiting_end + block, b""
        # A few providers keep writing after their finish reason, so the very end is looked at again.
        if is_first_end or (decoder.complete and has_ended):
            await self._store()
        return block

    def _awaits_usage(self) -> bool:
        if not self._commit or any(self._decoder.usage):
            return False
        return self._api.gets_usage_late(self._report.request.body)

    def _catch_up(self) -> None:
        block = bytes(self._undecoded)
        self._undecoded.clear()
        for data in sse.payloads(block):
            self._decoder.feed(data)

    async def _store(self) -> None:
        decoder = self._decoder
        spent = self._newly_spent()
        if decoder.size != self._stored_size:
            self._stored_size = decoder.size
            self._report.outcome = "complete"
            if self._commit:
                await self._commit(self._whole_reply() | {MODEL: self._reply.model}, spent)
        elif self._commit and spent != Spent():  # A chat stream's usage follows its finish reason.
            await self._commit(None, spent)

    def _newly_spent(self) -> Spent:
        usage = self._decoder.usage
        if self._reply.unsent_usage and not any(usage):
            usage = self._reply.unsent_usage()
        self._report.usage = usage
        earlier, self._stored_spent = self._stored_spent, Spent.on_reply(usage)
        return self._stored_spent - earlier

    def _whole_reply(self) -> Message:
        """A translation may lack reasoning or signatures, which the provider will want back."""
        reply, original = self._decoder.reply(), self._reply.original
        return reply | original.reply() if original else reply

    def _with_echo(self, block: bytes) -> bytes:
        try:
            return self._api.echo_in_events(self._echoed, block)
        except Exception as error:  # Most events have not been decoded yet.
            blame_provider(error)

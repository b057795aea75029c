"""One stored conversation, and what can be done to it outside a turn."""

from collections.abc import AsyncIterator
from contextlib import aclosing

from ..errors import ApiError
from ..messages import ERASED, INTERRUPTED, MODEL, SYSTEM_ROLES, Message, public
from ..stores import Head, Key
from ..support import Json, offload
from .access import Author
from .draft import Draft
from .log import Log
from .logs import Build, Logs
from .lookup import former_id, message_id
from .records import Entry, Spent, Summary, System

HIDDEN = ("superseded", "erased")  # The statuses of messages that are listed only on request.


class Conversation:
    """A conversation as it was when loaded, or last written to from here. It need not exist yet."""

    def __init__(self, logs: Logs, log: Log, author: Author | None = None) -> None:
        self.log = log
        self._logs = logs
        self._author = author

    @property
    def key(self) -> Key:
        return self.log.key

    @property
    def head(self) -> Head | None:
        return self.log.head

    def describe(self) -> Json:
        assert self.head
        return describe(self.key.id, self.head) | describe_usage(self.log.state.spent)

    async def metadata(self) -> dict[str, str]:
        seq = self.log.state.metadata
        return await self.log.note(seq, dict[str, str]) if seq else {}

    async def last_route(self) -> str | None:
        """The route of the newest turn's last reply."""
        await self.log.reach_back(1)
        entries = self.log.turns[-1].entries if self.log.turns else ()
        receipts = [entry.record.receipt for entry in entries if entry.record.receipt]
        return receipts[-1].route if receipts else None

    async def system_prompt(self) -> list[Message]:
        seq = self.log.state.system
        return (await self.log.note(seq, System)).messages if seq else []

    async def summary(self) -> Summary | None:
        return (await self.log.summary())[1]

    async def messages(self, superseded: bool = False) -> AsyncIterator[Json]:
        """The transcript, as it is listed."""
        async for entry, is_live in self.log.transcript():
            for row in listed_messages(entry, is_live):
                if superseded or row["status"] not in HIDDEN:
                    yield row

    async def write(self, build: Build) -> None:
        self.log = await self._logs.write(self.log, build, by=self._author)

    async def add(self, messages: list[Message], metadata: dict[str, str] | None = None) -> list[Entry]:
        """Add messages that come with no request. System messages among them become the system prompt."""
        system = [message for message in messages if message["role"] in SYSTEM_ROLES]
        said = [message for message in messages if message["role"] not in SYSTEM_ROLES]
        added: list[Entry] = []

        def fill(draft: Draft) -> Draft:
            draft.preface(system, metadata)
            added.extend(draft.add(said).entries)
            return draft

        async def build(log: Log) -> Draft | None:
            added.clear()
            draft = await Draft.begin(log)
            draft.is_heavy = bool(messages)
            return await offload(draft.is_heavy, lambda: fill(draft))

        await self.write(build)
        return added

    async def take(self) -> None:
        """Make an unowned conversation its author's, as any write does, with nothing else changed."""

        async def mark(log: Log) -> Draft:
            return Draft(log, is_activity=False).note()

        await self.write(mark)

    async def rewind(self, turns: int, last_message: str | None = None) -> None:
        """Supersede the last turns. Raises ApiError if `last_message` is not the id of the last one."""

        async def build(log: Log) -> Draft | None:
            log = log.copy()
            if last_message is not None and last_message != await _last_message_id(log):
                message = "The conversation's end has moved, so nothing was rewound."
                raise ApiError(409, message, "conversation_changed")
            await log.reach_back(turns)
            if not log.turns:
                return None
            oldest = log.turns[-turns:][0]
            return (await Draft.begin(log, oldest.entries[0])).note()

        await self.write(build)


async def _last_message_id(log: Log) -> str | None:
    async with aclosing(log.backwards()) as entries:
        async for entry, is_live in entries:
            for row in reversed(listed_messages(entry, is_live)):
                if row["status"] not in HIDDEN:
                    return str(row["id"])
    return None


def describe(conversation_id: str, head: Head) -> Json:
    """A conversation as it is listed."""
    return {
        "id": conversation_id,
        "created_at": head.created // 10**6,
        "updated_at": head.updated // 10**6,
        "turns": head.turns,
        "user": head.user or None,
    }


def describe_usage(spent: Spent) -> Json:
    usage = {"input_tokens": spent.input, "cached_tokens": spent.cached, "output_tokens": spent.output}
    return {"usage": usage, "replies_without_usage": spent.unreported}


def listed_messages(entry: Entry, is_live: bool) -> list[Json]:
    """An entry's messages with their ids and status, after any wordings that the client has since changed."""
    record = entry.record
    rows = []
    for position, message in enumerate(entry.former or ()):
        if message not in record.messages:
            rows.append(_row(entry, message, former_id(entry, position), "superseded"))
    for position, message in enumerate(record.messages):
        rows.append(_row(entry, message, message_id(entry, position), _status(entry, is_live)))
    if rows:  # Tokens are stored for a record as a whole, so its last message carries them.
        rows[-1]["tokens"] = record.tokens + entry.growth
    return rows


def _status(entry: Entry, is_live: bool) -> str:
    if not is_live:
        return "superseded"
    return "interrupted" if INTERRUPTED in entry.record.messages[-1] else "complete"


def _row(entry: Entry, message: Message, row_id: str, status: str) -> Json:
    record = entry.record
    row = public(message)
    if ERASED in message:
        status = "erased"
    row.update(id=row_id, created_at=record.at, status=status, turn=record.turn, tokens=0)
    if model := message.get(MODEL, "").partition("#")[0]:
        row["model"] = model
    return row

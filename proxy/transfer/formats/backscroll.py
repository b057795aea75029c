"""An export of ours, whose records go into the spool as they are."""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

from msgspec import convert

from middleware.history import Record, check_id, check_tenant, check_user, note_key, note_of
from middleware.stores import FORMAT, Head, Key
from middleware.support import loads

from ..lines import Conversation, Deleted, End, Start, UserNote
from ..spool import Incoming, Spool
from ..verify import Chain, Place, require

_ONE_AT_A_TIME = "Import each export as a file of its own"


def recognises(first_line: str) -> bool:
    try:
        return _is(loads(first_line), Start)
    except (ValueError, RecursionError):
        return False


def read(
    lines: Iterable[tuple[int, bytes]], spool: Spool, tenant: str | None, user: str, place: Place
) -> None:
    """Several exports may follow one another.

    `tenant` replaces the one that the file names, and `user` owns the conversations that have no owner.
    """
    _Reader(lines, spool, tenant, user, place).read()


class _Reader:
    def __init__(
        self, lines: Iterable[tuple[int, bytes]], spool: Spool, tenant: str | None, user: str, place: Place
    ) -> None:
        self._spool = spool
        self._tenant = tenant
        self._user = user
        self._replaced: str | None = None
        self._place = place
        self._number = 0
        self._lines = self._parse(lines)

    def read(self) -> None:
        for _, value in self._lines:
            version = convert(value, Start).format
            require(
                version <= FORMAT,
                f"The export has format version {version}, and this Backscroll reads up to {FORMAT}. "
                "Upgrade Backscroll",
            )
            self._read_to_end()

    def _read_to_end(self) -> None:
        conversations = notes = 0
        while not isinstance(line := convert(self._next()[1], Conversation | UserNote | End), End):
            if isinstance(line, Conversation):
                self._conversation(line)
                conversations += 1
            else:
                self._note(line)
                notes += 1
        require(
            line.conversations == conversations,
            f"Expected {line.conversations} conversations, not {conversations}",
        )
        require(line.notes == notes, f"Expected {line.notes} notes, not {notes}")

    def _conversation(self, line: Conversation) -> None:
        number, key = self._number, Key(self._tenant_for(line), check_id(_raw(line.id)))
        require(key not in self._spool, f"`{key.id}` comes twice. {_ONE_AT_A_TIME}")
        user = check_user(_raw(line.user)) if line.user else self._user
        chain = Chain(line.updated, partial(self._spool.record, number))
        size = 0
        for seq in range(1, line.records + 1):
            row, value = self._next()
            if _is(value, Deleted):
                return
            require(
                not _is(value, Conversation, UserNote, End, Start), f"`{key.id}` lacks some of its records"
            )
            chain.add(convert(value, Record))
            self._spool.add(number, seq, row)
            size += len(row)
        require(chain.last.turn == line.turns, f"`{key.id}` should end with turn {line.turns}")
        head = Head(0, line.records, line.turns, line.created, line.updated, user)
        self._spool.put(Incoming(number, key, head, size))

    def _note(self, line: UserNote) -> None:
        user = check_user(_raw(line.user))
        key = note_key(self._tenant_for(line), user)
        require(key not in self._spool, f"The note of `{user}` comes twice. {_ONE_AT_A_TIME}")
        head = Head(0, 1, 0, line.created, line.updated, user)
        self._spool.put(
            Incoming(self._number, key, head, len(line.text), note=note_of(line.text, line.written))
        )

    def _tenant_for(self, line: Conversation | UserNote) -> str:
        if self._tenant is not None:
            require(
                self._replaced in (None, line.tenant),
                "--tenant would merge several tenants. Leave it out, or export one tenant at a time",
            )
            self._replaced = line.tenant
        return check_tenant(self._tenant or line.tenant)

    def _next(self) -> tuple[bytes, Any]:
        if (line := next(self._lines, None)) is None:
            raise ValueError("The export is cut short after this line")
        return line

    def _parse(self, lines: Iterable[tuple[int, bytes]]) -> Iterator[tuple[bytes, Any]]:
        for number, line in lines:
            if row := line.strip():
                self._number, self._place.name = number, f"line {number}"
                try:
                    value = loads(row)
                except ValueError:
                    raise ValueError("It is not valid JSON. The export is damaged or cut short") from None
                yield row, value


def _raw(name: str) -> bytes:
    return name.encode(errors="surrogatepass")


def _is(value: Any, *kinds: type[Start | Conversation | UserNote | Deleted | End]) -> bool:
    tag = value.get("type") if isinstance(value, dict) else None
    return tag is not None and any(tag == kind.__struct_config__.tag for kind in kinds)

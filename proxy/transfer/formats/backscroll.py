"""An export of ours, whose records go into the spool as they are."""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

from msgspec import convert

from middleware.history import Record, check_id, check_tenant
from middleware.stores import FORMAT, Head, Key
from middleware.support import loads

from ..lines import Conversation, Deleted, End, Start
from ..spool import Incoming, Spool
from ..verify import Chain, Place, require


def recognises(first_line: str) -> bool:
    try:
        return _is(loads(first_line), Start)
    except (ValueError, RecursionError):
        return False


def read(lines: Iterable[tuple[int, bytes]], spool: Spool, tenant: str | None, place: Place) -> None:
    """Several exports may follow one another. `tenant` replaces the one that the file names."""
    _Reader(lines, spool, tenant, place).read()


class _Reader:
    def __init__(
        self, lines: Iterable[tuple[int, bytes]], spool: Spool, tenant: str | None, place: Place
    ) -> None:
        self._spool = spool
        self._tenant = tenant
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
            count = 0
            while isinstance(line := convert(self._next()[1], Conversation | End), Conversation):
                self._conversation(line)
                count += 1
            require(line.conversations == count, f"Expected {line.conversations} conversations, not {count}")

    def _conversation(self, line: Conversation) -> None:
        number, key = self._number, self._key(line)
        chain = Chain(line.updated, partial(self._spool.record, number))
        size = 0
        for seq in range(1, line.records + 1):
            row, value = self._next()
            if _is(value, Deleted):
                return
            require(not _is(value, Conversation, End, Start), f"`{key.id}` lacks some of its records")
            chain.add(convert(value, Record))
            self._spool.add(number, seq, row)
            size += len(row)
        require(chain.last.turn == line.turns, f"`{key.id}` should end with turn {line.turns}")
        head = Head(0, line.records, line.turns, line.created, line.updated)
        self._spool.put(Incoming(number, key, head, size))

    def _key(self, line: Conversation) -> Key:
        if self._tenant is not None:
            require(
                self._replaced in (None, line.tenant),
                "--tenant would merge several tenants. Leave it out, or export one tenant at a time",
            )
            self._replaced = line.tenant
        key = Key(check_tenant(self._tenant or line.tenant), check_id(line.id.encode(errors="surrogatepass")))
        require(key not in self._spool, f"`{key.id}` comes twice. Import each export as a file of its own")
        return key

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


def _is(value: Any, *kinds: type[Start | Conversation | Deleted | End]) -> bool:
    tag = value.get("type") if isinstance(value, dict) else None
    return tag is not None and any(tag == kind.__struct_config__.tag for kind in kinds)

"""The formats that `import` reads, and how a file's is recognised.

A file is an export of ours, or a run of items: the members of a JSON list, or JSON Lines. The first item
tells the format. If it is a conversation of none of `FORMATS`, the items are the messages of one.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import chain, islice
from typing import Any, Protocol

from middleware.history import check_id
from middleware.stores import Key
from middleware.support import Json

from ..source import Source, Text
from ..spool import ChatSpooler, Spool
from ..verify import BadFile, Place, require
from . import backscroll, chatgpt, claude, fine_tuning, open_webui, request, sharegpt
from .chat import Chat


class Format(Protocol):
    """A module of this folder."""

    def recognises(self, item: Json) -> bool: ...

    def read(self, item: Json, chat: Chat) -> None: ...


FORMATS: dict[str, Format] = {
    "ChatGPT": chatgpt,
    "Claude": claude,
    "Open WebUI": open_webui,
    "ShareGPT": sharegpt,
    "fine-tuning": fine_tuning,
}


@dataclass(frozen=True)
class Names:
    """Where the user wants a file's conversations. The functions raise if they have not said enough."""

    tenant: str | None
    id: str | None
    only_tenant: Callable[[], str]  # For a file that names none.
    only_id: Callable[[], str]  # For a file that is the messages of one conversation.


@dataclass
class FileReader:
    """Reads a whole file into a spool. Raises BadFile, with the place, for anything that is not in order."""

    source: Source
    spool: Spool
    names: Names
    left_out: Counter[str] = field(default_factory=Counter)

    def read(self, on_read: Callable[[int], object]) -> None:
        for member, text in self.source.texts(on_read):
            with Place(member) as place:
                if not backscroll.recognises(text.first_line()):
                    self._read_items(text, place)
                elif self.names.id is None:
                    backscroll.read(text.lines(), self.spool, self.names.tenant, place)
                else:
                    raise BadFile("An export names its own conversations, so --id does not apply.")

    def _read_items(self, text: Text, place: Place) -> None:
        items = text.items(place)
        start = list(islice(items, 2))
        items = chain(start, items)
        if not start and not text.is_list:
            raise BadFile("It is empty.")
        if not start and place.within:  # The export of an account that has no conversations.
            return
        first: Any = start[0][1] if start else None
        name = _format_of(first)
        if name is None:
            _check_is_message(first, place)
            self._read_one(lambda chat: request.read_messages(_placed(items, text, "message"), chat), place)
        elif len(start) == 1 and not text.is_list and _is_request(first):
            self._read_one(lambda chat: request.read(first, chat), place)
        else:
            for where, item in _placed(items, text, "conversation"):
                with Place(place.within, where) as inner:
                    require(_format_of(item) == name, f"It is not a {name} conversation, as the first one is")
                    self._read_one_of_many(name, item, inner)

    def _read_one(self, read: Callable[[Chat], None], place: Place) -> None:
        """A file of messages is named by the user, and counts as active now."""
        spooler = ChatSpooler(self.spool)
        chat = Chat(spooler.add, self.source.attachment, self.left_out, place)
        read(chat)
        chat.finish()
        key = Key(self.names.only_tenant(), self.names.only_id())
        spooler.finish(key, chat.metadata, chat.created, updated=0, is_alone=True)

    def _read_one_of_many(self, name: str, item: Json, place: Place) -> None:
        spooler = ChatSpooler(self.spool)
        chat = Chat(spooler.add, self.source.attachment, self.left_out, place)
        FORMATS[name].read(item, chat)
        chat.finish()
        place.name = ""
        id, digest = chat.id, spooler.digest()
        if not self.spool.is_first(digest, id):
            self.left_out["conversations that come twice"] += 1
            return
        # Data sets give some conversations no id, and some the same. A digest is the same at every import.
        if not id or not self.spool.is_first("id", id):
            id = f"{id or 'chat'}-{digest}"
        if self.names.id:
            id = f"{self.names.id}-{id}"
        key = Key(self.names.only_tenant(), check_id(id.encode(errors="surrogatepass")))
        require(key not in self.spool, f"`{key.id}` comes twice")
        spooler.finish(key, chat.metadata | {"imported_from": name}, chat.created, chat.updated)


def _format_of(item: Any) -> str | None:
    if isinstance(item, dict):
        for name, format in FORMATS.items():
            if format.recognises(item):
                return name
    return None


def _is_request(item: Json) -> bool:
    """Whether a file's only object is one conversation's messages, rather than a data set of one line."""
    return _format_of(item) == "fine-tuning" and "preferred_output" not in item


def _check_is_message(first: Any, place: Place) -> None:
    """A file of some other program's is told what is read, and not what its first message lacks."""
    if isinstance(first, dict) and first.keys().isdisjoint(("role", "type", "data")):
        place.name = "the first item"
        raise ValueError(
            f"It is neither a message, which has a `role`, nor a conversation in one of these formats: "
            f"{', '.join(FORMATS)}. Its fields are: {', '.join(first) or 'none'}"
        )


def _placed(items: Iterator[tuple[int, Any]], text: Text, noun: str) -> Iterator[tuple[str, Any]]:
    """The items with the names of their places. A list may be all on one line."""
    for number, (line, item) in enumerate(items, 1):
        yield f"{noun} {number}" if text.is_list else f"line {line}", item

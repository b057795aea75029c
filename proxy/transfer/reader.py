"""Reads a file into a spool, whatever its format.

A file is an export of ours, or a run of items: the members of a JSON list, or JSON Lines. The first item
tells the format. If it is not a conversation, the items are the messages of one.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from typing import Any

from middleware.history import check_id, check_user
from middleware.stores import Key
from middleware.support import Json

from .formats import FORMATS, backscroll, format_of, request
from .formats.chat import Chat
from .source import Source, Text
from .spool import ChatSpooler, Spool
from .verify import BadFile, Place, require


@dataclass(frozen=True)
class Names:
    """Where the user wants a file's conversations. The functions raise if they have not said enough."""

    tenant: str | None
    id: str | None
    user: str  # Empty if none was given.
    only_tenant: Callable[[], str]  # For a file that names none.
    only_id: Callable[[], str]  # For a file that is the messages of one conversation.


@dataclass
class FileReader:
    """Reads a whole file into a spool. Raises BadFile, with the place, for anything that is not in order."""

    source: Source
    spool: Spool
    names: Names
    left_out: Counter[str]
    _replaced_user: str = ""

    def read(self, on_read: Callable[[int], object]) -> None:
        for member, text in self.source.texts(on_read):
            with Place(member) as place:
                if not backscroll.recognises(text.first_line()):
                    self._read_items(text, place)
                elif self.names.id is None:
                    backscroll.read(text.lines(), self.spool, self.names.tenant, self.names.user, place)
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
        name = format_of(first)
        if name is None:
            _check_is_message(first, place)
            self._read_one(partial(request.read_messages, _placed(items, text, "message")), place)
        elif len(start) == 1 and not text.is_list and _is_request(first):
            self._read_one(partial(request.read, first), place)
        else:
            for where, item in _placed(items, text, "conversation"):
                with Place(place.within, where) as inner:
                    require(format_of(item) == name, f"It is not a {name} conversation, as the first one is")
                    self._read_one_of_many(name, item, inner)

    def _read_one(self, read: Callable[[Chat], None], place: Place) -> None:
        """A file of messages is named by the user, and counts as active now."""
        chat, spooler = self._spool_chat(read, place)
        key = Key(self.names.only_tenant(), self.names.only_id())
        spooler.finish(key, self.names.user, chat.metadata, chat.created, updated=0, is_optional=False)

    def _read_one_of_many(self, name: str, item: Json, place: Place) -> None:
        chat, spooler = self._spool_chat(partial(FORMATS[name].read, item), place)
        place.name = ""
        id, digest = chat.id, spooler.digest()
        if not self.spool.is_first(digest, id, chat.user):
            self.left_out["conversations that come twice"] += 1
            return
        # Data sets give some conversations no id, and some the same. A digest is the same at every import.
        if not id or not self.spool.is_first("id", id):
            id = f"{id or 'chat'}-{digest}"
        if self.names.id:
            id = f"{self.names.id}-{id}"
        key = Key(self.names.only_tenant(), check_id(id.encode(errors="surrogatepass")))
        require(key not in self.spool, f"`{key.id}` comes twice")
        metadata = chat.metadata | {"imported_from": name}
        spooler.finish(key, self._owner_of(chat), metadata, chat.created, chat.updated, is_optional=True)

    def _owner_of(self, chat: Chat) -> str:
        """Another program's name for a user may be replaced, but two people are never made one."""
        if not chat.user:
            return self.names.user
        if not self.names.user:
            return check_user(chat.user.encode(errors="surrogatepass"))
        require(
            self._replaced_user in ("", chat.user),
            "--user would merge several users. Leave it out, and each keeps their own id",
        )
        self._replaced_user = chat.user
        return self.names.user

    def _spool_chat(self, read: Callable[[Chat], None], place: Place) -> tuple[Chat, ChatSpooler]:
        spooler = ChatSpooler(self.spool)
        chat = Chat(spooler.add, self.source.attachment, self.left_out, place)
        read(chat)
        chat.finish()
        return chat, spooler


def _is_request(item: Json) -> bool:
    """Whether a file's only object is one conversation's messages, rather than a data set of one line."""
    return format_of(item) == "fine-tuning" and "preferred_output" not in item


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

"""The lines of an export.

`Start` comes first and `End` last. Between them, each `Conversation` is followed by its records exactly
as they are stored, or by some of them and then `Deleted`. A `UserNote` stands alone.
"""

from typing import Annotated

from msgspec import Meta, Struct

Count = Annotated[int, Meta(ge=0, lt=2**53)]


class Start(Struct, tag="backscroll-export"):
    format: Annotated[int, Meta(ge=1)]


class Conversation(Struct, tag="conversation", omit_defaults=True):
    """Times are microseconds since the epoch."""

    tenant: str
    id: str
    records: Annotated[int, Meta(ge=1)]
    turns: Count
    created: Count
    updated: Count
    user: str = ""  # Its owner.


class UserNote(Struct, tag="note"):
    """It has no id and no records, so a file cannot choose where it is stored, or misstate its size."""

    tenant: str
    user: str
    text: str
    created: Count  # When the user first had a note. Two with the same time are versions of one note.
    written: Count
    updated: Count


class Deleted(Struct, tag="deleted"):
    """The conversation, or a message of it, was erased while it was being written out. It may come again."""


class End(Struct, tag="end", omit_defaults=True):
    conversations: Count
    notes: Count = 0

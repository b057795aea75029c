"""The lines of an export.

`Start` comes first and `End` last. Between them, each `Conversation` is followed by its records exactly
as they are stored, or by some of them and then `Deleted`.
"""

from typing import Annotated

from msgspec import Meta, Struct

Count = Annotated[int, Meta(ge=0, lt=2**53)]


class Start(Struct, tag="backscroll-export"):
    format: Annotated[int, Meta(ge=1)]


class Conversation(Struct, tag="conversation"):
    """Times are microseconds since the epoch."""

    tenant: str
    id: str
    records: Annotated[int, Meta(ge=1)]
    turns: Count
    created: Count
    updated: Count


class Deleted(Struct, tag="deleted"):
    """The conversation was erased while it was being written out."""


class End(Struct, tag="end"):
    conversations: Count

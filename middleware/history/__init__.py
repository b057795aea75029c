"""A conversation as an append-only log: its format, and how it is read and written."""

from .access import Actor, beyond_token, no_conversation
from .cache import CACHE_BYTES
from .catalog import Filter
from .conversation import Conversation, describe
from .directory import Listed, front_page, walk
from .draft import Draft
from .keys import (
    DEFAULT_TENANT,
    NO_TENANT,
    check_id,
    check_tenant,
    check_turn_id,
    check_user,
    is_note,
    is_unfilled,
    note_key,
    user_in,
)
from .log import Deleted, Log
from .notes import Note, note_of
from .records import Amendment, Entry, Failure, Pin, Receipt, Record, Summary, System, decode

__all__ = [
    "CACHE_BYTES",
    "DEFAULT_TENANT",
    "NO_TENANT",
    "Actor",
    "Amendment",
    "Conversation",
    "Deleted",
    "Draft",
    "Entry",
    "Failure",
    "Filter",
    "Listed",
    "Log",
    "Note",
    "Pin",
    "Receipt",
    "Record",
    "Summary",
    "System",
    "beyond_token",
    "check_id",
    "check_tenant",
    "check_turn_id",
    "check_user",
    "decode",
    "describe",
    "front_page",
    "is_note",
    "is_unfilled",
    "no_conversation",
    "note_key",
    "note_of",
    "user_in",
    "walk",
]

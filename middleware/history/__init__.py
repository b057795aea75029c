"""A conversation as an append-only log: its format, and how it is read and written."""

from .conversation import Conversation, describe
from .draft import Draft
from .keys import DEFAULT_TENANT, NO_TENANT, check_id, check_tenant
from .log import Deleted, Log
from .logs import CACHE_BYTES
from .records import Amendment, Entry, Failure, Pin, Record, Summary, System, decode

__all__ = [
    "CACHE_BYTES",
    "DEFAULT_TENANT",
    "NO_TENANT",
    "Amendment",
    "Conversation",
    "Deleted",
    "Draft",
    "Entry",
    "Failure",
    "Log",
    "Pin",
    "Record",
    "Summary",
    "System",
    "check_id",
    "check_tenant",
    "decode",
    "describe",
]

"""Heads and keys as the text that the Lua scripts work on."""

from ..base import Head, Key


def pack_head(head: Head) -> str:
    """The head's numbers in a line, then any owner. `updated` has a fixed width, so that it sorts as text."""
    numbers = f"{head.generation} {head.length} {head.turns} {head.created} {head.updated:019}"
    return f"{numbers} {head.user.encode().hex()}" if head.user else numbers


def unpack_head(packed: bytes) -> Head:
    generation, length, turns, created, updated, *owner = packed.split()
    user = from_hex(owner[0]) if owner else ""
    return Head(int(generation), int(length), int(turns), int(created), int(updated), user)


def hex_name(key: Key) -> str:
    """The key in hexadecimal, so that no id can hold a separator or a hash tag."""
    return f"{key.tenant.encode().hex()}:{key.id.encode().hex()}"


def from_hex(digits: bytes) -> str:
    return bytes.fromhex(digits.decode()).decode()

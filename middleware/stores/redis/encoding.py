"""Heads and keys as the text that the Lua scripts work on."""

from ..base import Head, Key


def pack_head(head: Head) -> str:
    """The head's numbers in a line. `updated` has a fixed width, so that it sorts as text."""
    return f"{head.generation} {head.length} {head.turns} {head.created} {head.updated:019}"


def unpack_head(packed: bytes) -> Head:
    return Head(*map(int, packed.split()))


def hex_name(key: Key) -> str:
    """The key in hexadecimal, so that no id can hold a separator or a hash tag."""
    return f"{key.tenant.encode().hex()}:{key.id.encode().hex()}"


def from_hex(digits: bytes) -> str:
    return bytes.fromhex(digits.decode()).decode()

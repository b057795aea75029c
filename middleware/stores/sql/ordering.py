"""The values of the two `recency` columns: bytes that sort as a listing does.

Each is a scope, which is a tenant or one of its users, then `updated`, then the id.
"""

# No byte of UTF-8 is above 0xF4. Adding one to each keeps their order, and frees zero to end a name.
_PLUS_ONE = bytes([*range(1, 256), 0])
_ABOVE_ALL = b"\xff"  # Neither a time nor a name starts so.


def scope(tenant: str, user: str = "") -> bytes:
    name = tenant.encode()
    whole_tenant = len(name).to_bytes(2) + name
    if not user:
        return whole_tenant
    return whole_tenant + user.encode().translate(_PLUS_ONE) + b"\0"


def recency(scope: bytes, updated: int, id: str = "") -> bytes:
    return scope + updated.to_bytes(8) + id.encode()


def end_of(scope: bytes) -> bytes:
    """Above all that is in the scope, and below the next one."""
    return scope + _ABOVE_ALL

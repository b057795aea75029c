"""Whose a forwarded key is. Its tenant is named by its hash, unless `auth.tenants` lists that hash."""

import re
from hashlib import sha256

from middleware.history import check_tenant

_HASH = re.compile("[0-9a-f]{32}")


class ForwardedKeys:
    """`tenants` has the hashes of the only keys that open each of those tenants."""

    def __init__(self, tenants: dict[str, list[str]]) -> None:
        self._listed = tenants.keys()
        self._owners = {key_hash: tenant for tenant, hashes in tenants.items() for key_hash in hashes}

    def tenant_of(self, key: bytes) -> str | None:
        """None for a key that gave its name to a tenant, which now has other keys."""
        key_hash = sha256(key).hexdigest()[:32]
        if owner := self._owners.get(key_hash):
            return owner
        return None if key_hash in self._listed else key_hash


def check_tenants(tenants: dict[str, list[str]]) -> None:
    """Raises ValueError. It never shows a value in a list, which may be a key that was pasted by mistake."""
    owners: dict[str, str] = {}
    for tenant, hashes in tenants.items():
        check_tenant(tenant)
        for key_hash in hashes:
            if not _HASH.fullmatch(key_hash):
                raise ValueError(
                    "`tenants` lists the hashes of keys, as printed by "
                    '`printf %s "$KEY" | sha256sum | cut -c1-32`'
                )
            owner = owners.setdefault(key_hash, tenant)
            if owner != tenant:
                raise ValueError(f"tenants `{owner}` and `{tenant}` share a key; give each its own")

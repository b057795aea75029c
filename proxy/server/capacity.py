"""The server's capacity for requests and for their bodies, and each tenant's share of it.

Work past the capacity is refused, so that the server does not grow instead. Shares are not fixed: a tenant
may hold seven times what it leaves free. Alone it gets seven eighths, and there is room for the next to
come. As its requests end it cannot replace them all, so busy tenants settle at equal shares.

Anyone can make up forwarded keys, and each is a tenant. So those that no provider has accepted yet count
together as one tenant, and divide that one's share by the same rule.

A user's token is in a stranger's hands too. One user's tokens may hold only as much as they leave free, which
is always less than their tenant may.
"""

from starlette.types import Message, Receive

from middleware.errors import ApiError

from ..config import Config
from .auth import Caller
from .tokens import Grant

BODIES = 8  # Requests of the largest size that may be in memory at once.
LEAST_BODY_MEMORY = 64 << 20
SMALL_BODY = 256 << 10  # This much of each body is not counted: the number of requests bounds it.

_HELD_PER_FREE = 7
_UNVERIFIED = ""  # No tenant has this name.


class _Pool:
    """An amount of something, and who holds how much of it."""

    def __init__(self) -> None:
        self._total = 0
        self._held: dict[str, int] = {}

    def has_room(self, amount: int, limit: int) -> bool:
        return self._total + amount <= limit

    def held_by(self, holder: str) -> int:
        return self._held.get(holder, 0)

    def is_within_share(self, holder: str, amount: int, limit: int, least_share: int) -> bool:
        held = self.held_by(holder) + amount
        free = limit - self._total - amount
        return held <= least_share or held <= _HELD_PER_FREE * free

    def add(self, holder: str, amount: int) -> None:
        self._total += amount
        self._held[holder] = self.held_by(holder) + amount
        if not self._held[holder]:
            del self._held[holder]


class _Resource:
    """Requests, or bytes of bodies."""

    def __init__(self) -> None:
        self.limit = 0
        self.least_share = 0  # What one request may need. A tenant gets that much while there is room.
        self.is_shared = False
        self._everyone = _Pool()
        self._unverified = _Pool()
        self._users = _Pool()

    def take(self, caller: Caller, amount: int) -> None:
        if not self._everyone.has_room(amount, self.limit):
            raise _overloaded("The server is at capacity.")
        if self.is_shared and not self._is_within_share(caller, amount):
            raise _overloaded("This tenant is using all of its share of the server's capacity.")
        if caller.grant and not self._is_within_users_share(caller.grant, amount):
            raise _overloaded("This user is using all of their share of the server's capacity.")
        self._add(caller, amount)

    def release(self, caller: Caller, amount: int) -> None:
        self._add(caller, -amount)

    def _is_within_share(self, caller: Caller, amount: int) -> bool:
        limit, least = self.limit, self.least_share
        if caller.is_verified:
            return self._everyone.is_within_share(caller.tenant, amount, limit, least)
        if not self._everyone.is_within_share(_UNVERIFIED, amount, limit, least):
            return False
        joint_share = limit * _HELD_PER_FREE // (_HELD_PER_FREE + 1)
        return self._unverified.is_within_share(caller.tenant, amount, joint_share, least)

    def _is_within_users_share(self, grant: Grant, amount: int) -> bool:
        held = self._users.held_by(_user_of(grant)) + amount
        return held <= self.least_share or self._everyone.has_room(amount + held, self.limit)

    def _add(self, caller: Caller, amount: int) -> None:
        if caller.grant:
            self._users.add(_user_of(caller.grant), amount)
        if caller.is_verified:
            self._everyone.add(caller.tenant, amount)
        else:
            self._everyone.add(_UNVERIFIED, amount)
            self._unverified.add(caller.tenant, amount)


class Capacity:
    """What one process's requests hold. It outlives a change of config."""

    def __init__(self) -> None:
        self.requests = _Resource()
        self.body_bytes = _Resource()

    def configure(self, config: Config) -> None:
        server = config.server
        self.requests.limit = server.max_requests
        self.requests.least_share = 1
        self.body_bytes.limit = max(BODIES * server.max_body, LEAST_BODY_MEMORY)
        self.body_bytes.least_share = server.max_body
        has_several_tenants = config.auth.forward or len(config.auth.keys) > 1
        self.requests.is_shared = has_several_tenants
        self.body_bytes.is_shared = has_several_tenants


class Admission:
    """One request's hold on the capacity. Entering gives a `receive` that counts, or raises a 503."""

    def __init__(self, capacity: Capacity, caller: Caller, receive: Receive) -> None:
        self._capacity = capacity
        self._caller = caller
        self._receive = receive
        self._received = 0
        self._held = 0

    def __enter__(self) -> Receive:
        self._capacity.requests.take(self._caller, 1)
        return self._receive_and_count

    def __exit__(self, *_: object) -> None:
        self._capacity.requests.release(self._caller, 1)
        if self._held:
            self._capacity.body_bytes.release(self._caller, self._held)

    async def _receive_and_count(self) -> Message:
        message = await self._receive()
        self._received += len(message.get("body", b""))
        uncounted = self._received - SMALL_BODY - self._held
        if uncounted > 0:
            self._capacity.body_bytes.take(self._caller, uncounted)
            self._held += uncounted
        return message


def _user_of(grant: Grant) -> str:
    return f"{grant.tenant}\n{grant.user}"  # No user's id has a line break.


def _overloaded(message: str) -> ApiError:
    return ApiError(503, message, "overloaded", headers={"retry-after": "1"})

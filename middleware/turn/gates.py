"""Lets one request at a time into a conversation, within this process."""

import asyncio

from ..errors import ApiError
from ..stores import Key
from ..support import Deadline

QUEUE_SECONDS = 60.0


class Gates:
    """A gate for each conversation that has requests under way."""

    def __init__(self) -> None:
        self.queue_seconds = QUEUE_SECONDS
        self._gates: dict[Key, _Gate] = {}

    def __len__(self) -> int:
        return len(self._gates)

    def ticket(self, key: Key, user: str = "") -> "Ticket":
        return Ticket(self._gates, key, user, self.queue_seconds)

    def is_only_used_by(self, key: Key, user: str) -> bool:
        """Whether a conversation has requests under way, and all of them are this user's."""
        gate = self._gates.get(key)
        return gate is not None and all(ticket.user == user for ticket in gate.tickets)

    def mark_deleted(self, key: Key) -> bool:
        """Tell the requests under way that their conversation is deleted. False if there are none."""
        gate = self._gates.pop(key, None)  # A reused id need not wait for them.
        if gate is None:
            return False
        for ticket in gate.tickets:
            ticket.is_deleted = True
        return True


class _Gate:
    def __init__(self) -> None:
        self.lock = asyncio.Lock()
        self.tickets: set[Ticket] = set()


class Ticket:
    """One request's place in the queue. `release` may be called more than once."""

    is_deleted = False  # The conversation was deleted after this request arrived.
    _is_inside = False

    def __init__(self, gates: dict[Key, _Gate], key: Key, user: str, queue_seconds: float) -> None:
        if key not in gates:
            gates[key] = _Gate()
        self.user = user
        self._gates = gates
        self._key = key
        self._queue_seconds = queue_seconds
        self._gate = gates[key]
        self.is_queued = bool(self._gate.tickets)
        self._gate.tickets.add(self)

    async def enter(self) -> None:
        if not self.is_queued:
            self._is_inside = await self._gate.lock.acquire()
            return
        try:
            with Deadline(self._queue_seconds):
                self._is_inside = await self._gate.lock.acquire()
        except TimeoutError:
            message = (
                f"Another request in this conversation is still running after {self._queue_seconds:g} s."
            )
            raise ApiError(429, message, "conversation_busy", headers={"retry-after": "1"}) from None

    def release(self) -> None:
        gate = self._gate
        if self not in gate.tickets:
            return
        gate.tickets.remove(self)
        if self._is_inside:
            gate.lock.release()
        if not gate.tickets and self._gates.get(self._key) is gate:
            del self._gates[self._key]

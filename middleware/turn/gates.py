"""Lets one request at a time into a conversation, within this process."""

import asyncio

from ..errors import ApiError
from ..stores import Key
from ..support.deadline import Deadline


class _Gate:
    def __init__(self) -> None:
        self.lock = asyncio.Lock()
        self.tickets: set[Ticket] = set()


class Ticket:
    """One request's place in the queue. `release` may be called more than once."""

    deleted = False  # The conversation was deleted after this request arrived.
    _inside = False

    def __init__(self, gates: dict[Key, _Gate], key: Key) -> None:
        self._gates, self._key = gates, key
        self._gate = gates.get(key) or gates.setdefault(key, _Gate())
        self.queued = bool(self._gate.tickets)
        self._gate.tickets.add(self)

    async def enter(self, patience: float) -> None:
        if not self.queued:
            self._inside = await self._gate.lock.acquire()
            return
        try:
            with Deadline(patience):
                self._inside = await self._gate.lock.acquire()
        except TimeoutError:
            message = f"Another request in this conversation is still running after {patience:g} s."
            raise ApiError(429, message, "conversation_busy", headers={"retry-after": "1"}) from None

    def release(self) -> None:
        gate = self._gate
        if self in gate.tickets:
            gate.tickets.remove(self)
            if self._inside:
                gate.lock.release()
            if not gate.tickets and self._gates.get(self._key) is gate:
                del self._gates[self._key]


class Gates:
    def __init__(self) -> None:
        self._gates: dict[Key, _Gate] = {}

    def __len__(self) -> int:
        return len(self._gates)

    def ticket(self, key: Key) -> Ticket:
        return Ticket(self._gates, key)

    def void(self, key: Key) -> bool:
        """Tell the requests under way that their conversation is deleted. False if there are none."""
        gate = self._gates.pop(key, None)  # A reused id need not wait for them.
        for ticket in gate.tickets if gate else ():
            ticket.deleted = True
        return gate is not None

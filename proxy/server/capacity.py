"""Refuses work past the server's capacity, so that it does not grow instead."""

from starlette.types import Message, Receive

from middleware.errors import ApiError

from ..config import Server

BODIES = 8  # Requests of the largest size that may be in memory at once.
_SMALL = 256 << 10  # These are bounded by their number alone.


class Capacity:
    requests = 0
    bytes = 0

    def admit(self, server: Server, receive: Receive) -> "_Admission":
        if self.requests >= server.max_requests:
            raise _busy()
        return _Admission(self, BODIES * server.max_body, receive)


class _Admission:
    def __init__(self, capacity: Capacity, limit: int, receive: Receive) -> None:
        self._capacity = capacity
        self._limit = limit
        self._receive = receive
        self._bytes = 0

    def __enter__(self) -> Receive:
        self._capacity.requests += 1
        return self._metered

    def __exit__(self, *_: object) -> None:
        self._capacity.requests -= 1
        self._capacity.bytes -= self._bytes

    async def _metered(self) -> Message:
        message = await self._receive()
        size = len(message.get("body", b""))
        self._bytes += size
        self._capacity.bytes += size
        if self._bytes > _SMALL and size and self._capacity.bytes > max(self._limit, 64 << 20):
            raise _busy()
        return message


def _busy() -> ApiError:
    return ApiError(503, "The server is at capacity.", "overloaded", headers={"retry-after": "1"})

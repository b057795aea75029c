"""A dialect converts between one API and chat messages. Nothing else knows which API a request used."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

import msgspec

from ..errors import ApiError
from ..messages import Message
from ..support.json import Json, loads

MAX_MESSAGES = 50_000


class Assembler(ABC):
    """Builds the reply from a JSON body, or from a stream's events in order."""

    complete = False
    revision = 0  # Goes up whenever an event adds to the reply.
    usage: Json | None = None

    @abstractmethod
    def may_end(self, block: bytes) -> bool:
        """A quick look: False only if nothing in these events can complete or fail the reply."""

    @abstractmethod
    def feed(self, data: bytes) -> None:
        """Take one event. Raises ApiError if it reports a failure."""

    @abstractmethod
    def whole(self, body: Json) -> None:
        """Take a reply that was not streamed. Raises ApiError if it reports a failure."""

    @abstractmethod
    def reply(self) -> Message:
        """The reply. Until it is complete, only its text so far."""

    def read(self, body: bytes) -> None:
        try:
            parsed = loads(body)
        except (ValueError, RecursionError):
            parsed = None
        if not isinstance(parsed, dict):
            raise ApiError(502, "The provider's reply is not a JSON object.")
        self.whole(parsed)


class Dialect(ABC):
    name: str
    path: str
    field: str  # Where a request keeps its messages.
    assembler: type[Assembler]

    @abstractmethod
    def check(self, body: Json) -> None:
        """Raise ApiError for a malformed request."""

    @abstractmethod
    def read(self, body: Json, items: Mapping[str, Json]) -> list[Message]:
        """A request's messages. `items` has the stored item for each of its `references`."""

    @abstractmethod
    def write(self, messages: list[Message]) -> list[Json]:
        """Repaired messages, in this API's form."""

    @abstractmethod
    def request(self, body: Json, system: list[Message]) -> tuple[Json, list[Json]]:
        """The fields to forward, and what must precede the history to carry the system prompt."""

    @abstractmethod
    def with_system(self, body: Json, text: str) -> Json:
        """A request that has no memory, with this system prompt unless it has its own."""

    @abstractmethod
    def error_event(self, error: ApiError) -> bytes: ...

    def conversation(self, body: Json) -> str | None:
        """The conversation that the body names."""
        return None

    def previous(self, body: Json) -> str | None:
        """The response that the request continues from."""
        return None

    def references(self, body: Json) -> set[str]:
        """The ids of stored items that the request uses."""
        return set()


def conform(value: Any, shape: Any, what: str = "request", status: int = 400) -> Any:
    try:
        return msgspec.convert(value, shape)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise ApiError(status, f"Invalid {what}: {str(error)[:300]}", "invalid_value") from error


def check_count(messages: Any) -> None:
    if isinstance(messages, list) and len(messages) > MAX_MESSAGES:
        raise ApiError(400, f"A request may have at most {MAX_MESSAGES:,} messages.", "too_many_messages")


def join(fragments: list[str]) -> str:
    """Join streamed text, mending a surrogate pair that was split between two fragments."""
    return "".join(fragments).encode("utf-16-le", "surrogatepass").decode("utf-16-le", "surrogatepass")

"""What it takes to read a provider's reply, in any API."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple, NoReturn

from ..errors import ApiError
from ..messages import Message
from ..support import MAX_DEPTH, Json, is_too_deep, loads

MAX_REPLY = 32 << 20  # Bytes in a reply's body, in one of its events, or in what a stream adds up to.


class Usage(NamedTuple):
    """Tokens, as the provider reports them."""

    prompt: int = 0
    cached: int = 0  # Part of the prompt.
    output: int = 0


class Decoder(ABC):
    """Builds one reply from a JSON body, or from a stream's events in order."""

    begun = False  # An event has carried part of the reply, and not only announced it.
    complete = False  # The reply has its finish reason.
    ended = False  # The provider has said that nothing more will come.
    pass_failure = False  # The event that reported a failure is one that clients look for.
    cut_short = False  # The reply stopped at a limit or a filter.
    was_filtered = False
    size = 0  # About the bytes held. It grows whenever an event adds to the reply.
    usage = Usage()

    @abstractmethod
    def may_end(self, block: bytes) -> bool:
        """A quick look: False only if nothing in these events can complete or fail the reply."""

    @abstractmethod
    def feed(self, data: bytes) -> None:
        """Take one event. Raises ApiError if it reports a failure."""

    @abstractmethod
    def take_whole(self, body: Json) -> None:
        """Take a reply that was not streamed. Raises ApiError if it reports a failure."""

    @abstractmethod
    def assemble(self) -> Message:
        """The work of `reply`. It may raise anything."""

    def reply(self) -> Message:
        """The reply, fit to be stored. Until it is complete, only its text so far."""
        try:
            message = self.assemble()
        except Exception as error:
            blame_provider(error)
        if is_too_deep(message):
            raise ApiError(502, f"The provider's reply is nested more than {MAX_DEPTH} deep.")
        return message

    def read(self, body: bytes) -> None:
        """Like `take_whole`, from bytes."""
        try:
            parsed = loads(body)
        except (ValueError, RecursionError):
            parsed = None
        if not isinstance(parsed, dict):
            raise ApiError(502, "The provider's reply is not a JSON object.")
        self.take_whole(parsed)


class Unread(Decoder):
    """Stands in where a reply is no message, and nothing in it concerns us."""

    def read(self, body: bytes) -> None:
        self.take_whole({})

    def take_whole(self, body: Json) -> None:
        self.complete = True

    def may_end(self, block: bytes) -> bool:
        return True

    def feed(self, data: bytes) -> None:
        raise ApiError(502, "The provider sent a stream, which this API does not have.")

    def assemble(self) -> Message:
        return {"role": "assistant", "content": None}


def reply_too_large(limit: int = MAX_REPLY) -> ApiError:
    message = f"The provider's reply is over the limit of {limit >> 20} MiB."
    return ApiError(502, message, "reply_too_large", headers={"x-should-retry": "false"})


def blame_provider(error: Exception) -> NoReturn:
    """Raises ApiError for whatever went wrong in reading a reply."""
    if isinstance(error, ApiError):
        raise error
    raise ApiError(502, "The provider sent a malformed reply.") from error


def read_usage(usage: Any, prompt_field: str, output_field: str) -> Usage:
    """OpenAI's usage object, whose fields each API names in its own way."""
    if not isinstance(usage, dict):
        return Usage()
    details = usage.get(f"{prompt_field}_details")
    cached = details.get("cached_tokens") if isinstance(details, dict) else None
    return Usage(
        token_count(usage.get(prompt_field)), token_count(cached), token_count(usage.get(output_field))
    )


def token_count(value: Any) -> int:
    """What cannot be a count of tokens is none, or it would spoil every sum that it went into."""
    return value if type(value) is int and 0 < value < 2**32 else 0


def join(fragments: list[str]) -> str:
    """Join streamed text, mending a surrogate pair that was split between two fragments."""
    return "".join(fragments).encode("utf-16-le", "surrogatepass").decode("utf-16-le", "surrogatepass")

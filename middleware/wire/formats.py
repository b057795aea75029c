"""The two sides of an API. `Inbound` faces the client, and `Outbound` faces the provider."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from typing import Any

import msgspec
from starlette.responses import Response

from ..errors import ApiError
from ..messages import Message
from ..support import Json, word_set
from .caching import CacheMarks
from .decoding import MAX_REPLY, Decoder, Unread, Usage
from .errors import error_response

MAX_MESSAGES = 50_000


class Untranslatable(ApiError):
    """A request has something that our translation into chat does not know."""

    def __init__(self, cause: str) -> None:
        super().__init__(400, f"The request cannot be put to this provider: {cause}", "unsupported")


class Outbound(ABC):
    """An API as we speak it to a provider: it encodes prompts and decodes replies."""

    path: str
    fields: frozenset[str]  # The request fields that the API defines.
    messages_field: str
    carries_items = False  # It can express all that a message's Responses items hold.
    carries_blocks = False  # Likewise for Anthropic's blocks.
    is_translation = False  # Clients speak another API, and so cannot use all of this one.
    is_slow_to_write = False  # Enough for the rounds of a tool loop to be worth keeping as bytes.
    needs_version = False  # No server has its path without /v1 before it.
    only_counts = False  # The reply is the prompt's size, and no model runs.
    cache_marks: CacheMarks | None = None
    max_reply = MAX_REPLY

    @abstractmethod
    def decoder(self) -> Decoder: ...

    def write(self, messages: list[Message]) -> list[Json]:
        """Repaired messages, in this API's form."""
        raise NotImplementedError

    def place_system(self, body: Json, system: list[Message]) -> tuple[Json, list[Json]]:
        """The fields to send, and what must precede the history, so that both carry this system prompt."""
        raise NotImplementedError

    def with_system(self, body: Json, text: str) -> Json:
        """A request that has no memory, with this system prompt unless it has its own."""
        return body

    def with_defaults(self, body: Json, defaults: Json, chat_settings: Json) -> Json:
        """A request over a route's `defaults` for this API, and over its settings under chat's names."""
        return defaults | body

    def with_asides_placed(self, data: bytes) -> bytes:
        """A whole body, with its system messages moved to the nearest places where this API takes them."""
        return data

    def finished(self, data: bytes) -> bytes:
        """A whole body, without what only a look at all its messages can show to be wrong."""
        return data


class Counting(Outbound):
    """Mixed into an API's `Outbound`, for its call that only counts a prompt's tokens."""

    only_counts = True

    def decoder(self) -> Decoder:
        return Unread()

    def with_defaults(self, body: Json, defaults: Json, chat_settings: Json) -> Json:
        return body  # It refuses the settings for a reply.


class Translator(ABC):
    """Rewrites one reply from the provider's API into the client's. A malformed one may raise anything."""

    format: Outbound  # What it writes.
    original: Decoder | None = None  # Has the provider's own reply, if that can hold more than is written.

    @abstractmethod
    def whole(self, body: bytes) -> bytes:
        """A reply that was not streamed."""

    @abstractmethod
    def feed(self, data: bytes) -> bytes:
        """The events, if any, for one of the provider's."""

    def shortcut(self, block: bytes) -> bytes:
        """The translation of a block that is one ordinary event. Nothing for any other, which is then fed."""
        return b""

    def flush(self) -> bytes:
        """The events, if any, for the end of the provider's stream."""
        return b""

    def unsent_usage(self) -> Usage:
        """What the provider has reported so far, where the translated stream may leave that out."""
        return Usage()

    def error_events(self, error: ApiError) -> bytes:
        """How the stream ends after any failure, if the API's `error_event` is not enough."""
        return b""


class Inbound(ABC):
    """An API as a client speaks it to us: it reads requests, and writes replies and errors."""

    path: str
    outbound: Outbound  # The same API towards a provider, between which and this bytes pass untouched.
    has_messages = True  # Without them, a request can have no memory.
    headers_for_provider: tuple[bytes, ...] = ()  # They are part of the API, as its fields are.

    @abstractmethod
    def check(self, body: Json) -> None:
        """Raise ApiError for a malformed request."""

    def is_at(self, path: str) -> bool:
        """Whether a path of someone else's app is for this API. Many have a /messages of their own."""
        return path.endswith("/v1" + self.path if self.outbound.needs_version else self.path)

    def check_in_conversation(self, body: Json) -> None:
        """Raise ApiError for what cannot be used with memory."""
        return

    def read(self, body: Json, items: Mapping[str, Json], isolate_as: str | None = None) -> list[Message]:
        """A request's messages. `items` has the stored item for each of its `references`.

        `isolate_as` is the tenant, if other tenants or users share its account at the provider.
        """
        raise NotImplementedError

    def write_reply(self, text: str, model: str) -> tuple[Json, Iterator[bytes]]:
        """A reply of our own making, both as a body and as a stream's events."""
        raise NotImplementedError

    def write_count(self, tokens: int) -> Json:
        """The reply to a request that `only_counts`."""
        raise NotImplementedError

    def from_chat(self, body: Json) -> Json | None:
        """A plain chat request of our own in this API. None if whoever serves this API serves chat too."""
        return None

    def chat_fields(self, body: Json) -> Json:
        """A request's settings as chat's, without its messages. Raises ApiError if chat cannot say them."""
        raise NotImplementedError

    def chat_messages(self, message: Message) -> list[Message]:
        """A message, with what only this API's form of it says put into chat's fields."""
        return [message]

    def chat_translator(self, body: Json) -> Translator:
        """Turns a chat reply into the reply to this request."""
        raise NotImplementedError

    def error_event(self, error: ApiError) -> bytes:
        """An error, for a stream that has begun."""
        raise NotImplementedError

    def error_body(self, error: ApiError) -> Json:
        return {"error": error.error}

    def error_response(self, error: ApiError) -> Response:
        return error_response(error, self.error_body(error))

    def may_name_conversation(self, data: bytes | None = None) -> bool:
        """Whether this body, or with None any body, may name a conversation."""
        return False

    def conversation(self, body: Json) -> str | None:
        """The conversation that the body names."""
        return None

    def previous(self, body: Json) -> str | None:
        """The response that the request continues from."""
        return None

    def references(self, body: Json) -> set[str]:
        """The ids of stored items that the request uses."""
        return set()

    def isolate(self, body: Json, tenant: str, has_memory: bool) -> Json:
        """A request that cannot reach what another tenant's requests left at the provider."""
        return body

    def echoed_fields(self, body: Json) -> Json:
        """What a reply should repeat of a request with memory, and the provider never saw."""
        return {}

    def gets_usage_late(self, body: Json) -> bool:
        """Whether the stream that answers this request will report its usage after its finish reason."""
        return False

    def own_system_fields(self, body: Json) -> Json:
        """The fields in which a reply would show the prompt's system prompt, as the request had them."""
        return {}

    def echo_in_body(self, fields: Json, reply: bytes) -> bytes:
        return reply

    def echo_in_events(self, fields: Json, block: bytes) -> bytes:
        return block


def conform(value: Any, shape: Any, what: str = "request", status: int = 400) -> Any:
    """The value as a `shape`, or an ApiError that names the place where it differs. A Struct is quickest."""
    try:
        return msgspec.convert(value, shape)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise ApiError(status, f"Invalid {what}: {str(error)[:300]}", "invalid_value") from error


def check_count(messages: Any) -> None:
    if isinstance(messages, list) and len(messages) > MAX_MESSAGES:
        raise ApiError(400, f"A request may have at most {MAX_MESSAGES:,} messages.", "too_many_messages")


def refuse_in_conversation(body: Json, *fields: str) -> None:
    for name in fields:
        if body.get(name):
            raise ApiError(400, f"`{name}` cannot be used in a conversation with memory.", "unsupported")


def shared_key(what: str) -> ApiError:
    message = f"{what} cannot be used here, where tenants or end users share a provider key."
    return ApiError(400, message, "unsupported")


# The request fields that Chat Completions and Responses have in common.
COMMON_FIELDS = word_set("""model metadata moderation parallel_tool_calls prompt_cache_key
    prompt_cache_options prompt_cache_retention safety_identifier service_tier store stream stream_options
    temperature tool_choice tools top_logprobs top_p user""")

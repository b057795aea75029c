"""The chat messages that a fast way knows, and how they get into a body.

A way has litellm's own code rewrite messages, but a turn at a time, so that the prompt can keep each turn's
bytes. That is right only where litellm neither fetches anything nor looks beyond the turn, so messages must
have the shape below. Files, audio and the calls that a provider answers itself are all outside it.
"""

from abc import abstractmethod
from collections.abc import Callable
from typing import Annotated, Literal, TypeVar

import msgspec
from msgspec import Meta, Struct

from middleware.messages import SYSTEM_ROLES, Message
from middleware.prompt import MemoryPrompt, Prompt
from middleware.support import Json, dumps, loads, offload
from middleware.turn import TurnRequest
from middleware.wire import CHAT_OUT, Decoder, Outbound

from ..endpoint import Endpoint
from ..litellm_request import mend_surrogates
from .way import NotKnown

T = TypeVar("T")

_MUCH_TO_REWRITE = 256 << 10  # Bytes of messages.
_FILLED = Meta(min_length=1)


class _Text(Struct, tag="text", forbid_unknown_fields=True):
    text: Annotated[str, _FILLED]
    cache_control: Json | None = None


class Picture(Struct, forbid_unknown_fields=True):
    url: Annotated[str, Meta(pattern=r"^(data:image/|https?://)")]
    detail: str | None = None


class _Image(Struct, tag="image_url", forbid_unknown_fields=True):
    image_url: Picture
    cache_control: Json | None = None


class _Function(Struct):
    name: str
    arguments: str


class _Call(Struct):
    id: Annotated[str, Meta(pattern=r"^(?!srvtoolu_).")]
    type: Literal["function"]
    function: _Function


class KnownMessage(Struct, forbid_unknown_fields=True):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: str | Annotated[list[_Text | _Image], _FILLED] | None = None
    name: str | None = None
    tool_calls: list[_Call] = []
    tool_call_id: str = ""
    refusal: str | None = None
    annotations: list[Json] = []
    images: tuple[()] = ()
    cache_control: Json | None = None
    reasoning: str | None = None
    reasoning_content: str | None = None
    reasoning_details: list[Json] = []
    thinking_blocks: list[Json] = []
    provider_specific_fields: Json = {}

    @property
    def parts(self) -> list[_Text | _Image]:
        return self.content if isinstance(self.content, list) else []

    @property
    def pictures(self) -> list[Picture]:
        return [part.image_url for part in self.parts if isinstance(part, _Image)]


class Rewritten(Outbound):
    """A provider's form of chat messages, which litellm's code writes. `write` raises NotKnown."""

    is_slow_to_write = True

    def decoder(self) -> Decoder:
        return CHAT_OUT.decoder()

    def write(self, messages: list[Message]) -> list[Json]:
        messages = CHAT_OUT.write(messages)
        if are_only_words(messages, "user", "assistant"):
            return self.write_words(messages)
        return self.with_litellm(self.rewrite, messages)

    def with_litellm(self, transform: Callable[[list[Message]], T], messages: list[Message]) -> T:
        """What one of litellm's transforms makes of messages, if they are known. It gets a copy to change."""
        copies = [{name: value for name, value in each.items() if value is not None} for each in messages]
        copies = loads(dumps(copies))
        try:
            for message in msgspec.convert(copies, list[KnownMessage]):
                if (message.content is None and not message.tool_calls) or not self.knows(message):
                    raise NotKnown
            return transform(copies)
        except Exception as error:  # Providers' code raises anything, and litellm will report it.
            raise NotKnown from error

    @abstractmethod
    def knows(self, message: KnownMessage) -> bool:
        """Whether litellm would write this message the same, whatever is in other turns."""

    @abstractmethod
    def rewrite(self, messages: list[Message]) -> list[Json]:
        """Known messages, as litellm sends them."""

    @abstractmethod
    def write_words(self, messages: list[Message]) -> list[Json]:
        """A shortcut for the usual turn, in which a user and the assistant each have only some text."""


async def encode_by_turn(
    format: Rewritten, fields: Json, endpoint: Endpoint, request: TurnRequest, prompt: Prompt
) -> bytes:
    """A body with these fields and the prompt's messages."""
    if isinstance(prompt, MemoryPrompt):
        return mend_surrogates(await prompt.encode(fields, format, endpoint.rules))
    return await encode_at_once(format, fields, endpoint, request, prompt)


async def encode_at_once(
    format: Rewritten,
    fields: Json,
    endpoint: Endpoint,
    request: TurnRequest,
    prompt: Prompt,
    adapt: Callable[[list[Message]], list[Message]] = list,
) -> bytes:
    """The same, for messages that have to be seen together. `adapt` sees them first, and may change them."""
    as_chat = await prompt.encode({"messages": request.body.get("messages")}, CHAT_OUT, endpoint.rules)

    def encode() -> bytes:
        messages = adapt(loads(mend_surrogates(as_chat))["messages"])
        start = next((at for at, each in enumerate(messages) if each["role"] not in SYSTEM_ROLES), None)
        if start is None:
            raise NotKnown
        body, system = format.place_system(fields, messages[:start])
        return dumps(body | {format.messages_field: system + format.write(messages[start:])})

    return await offload(len(as_chat) > _MUCH_TO_REWRITE, encode)


def are_only_words(messages: list[Message], *roles: str) -> bool:
    """Whether each message has some text, one of these roles, and nothing else."""
    for message in messages:
        content = message.get("content")
        has_text = isinstance(content, str) and content.strip()
        if not (has_text and len(message) == 2 and message["role"] in roles):
            return False
    return True

"""Finds a request's conversation and user in the ids that its client sends anyway.

The conversation is the first of: the one that the request names in our own way, a known program's chat
(`clients`), and a source under `identify`. Once a program has said that a request is a side call, or part
of a chat that is not saved, it has no conversation.
"""

from collections.abc import Iterator
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Any, NamedTuple

from msgspec.structs import replace
from starlette.types import Scope

from middleware.errors import ApiError
from middleware.history import check_id, is_unfilled
from middleware.messages import SYSTEM_ROLES, Message, text_of
from middleware.support import HEAVY_BYTES, Json, loads, offload
from middleware.turn import MemoryHeaders
from middleware.wire import Inbound

from ..config import Config, IdSource, as_id_source
from ..config.programs import (
    PROGRAMS,
    HeaderIsSet,
    KindIsNot,
    LastPromptStarts,
    Program,
    Sign,
    ToollessOneOff,
    ToollessPromptStarts,
)

_CONVERSATION_ERROR = "invalid_conversation_id"
_USER_ERROR = "invalid_user_id"


class Identity(NamedTuple):
    """What a request turned out to be."""

    headers: MemoryHeaders  # With the conversation, user and metadata that were found.
    is_side_call: bool = False


class _Request:
    """A request, as far as ids and side calls need it."""

    def __init__(self, api: Inbound, scope: Scope, body: Json) -> None:
        self._api = api
        self.only_counts = api.outbound.only_counts
        self._headers: dict[bytes, bytes] = dict(scope["headers"])
        self._body = body

    @property
    def has_tools(self) -> bool:
        return bool(self._body.get("tools"))

    def has_header(self, name: str) -> bool:
        return name.encode() in self._headers

    def header(self, name: str) -> bytes:
        return self._headers.get(name.lower().encode(), b"").strip()

    def texts(self, *roles: str) -> list[str]:
        return [text_of(message) for message in self._messages if message["role"] in roles]

    def last_prompt_parts(self) -> list[str]:
        """The texts in the last user message, into which a program may have merged several."""
        prompts = (message for message in self._inputs_from_last() if message["role"] == "user")
        content = next(prompts, {}).get("content")
        if isinstance(content, list):
            return [part.get("text") or "" for part in content]
        return [content or ""]

    def header_id(self, name: str | None) -> str | None:
        if name is None:
            return None
        return self.first_id([IdSource("header", name)], _CONVERSATION_ERROR)

    def first_id(self, sources: list[IdSource], error_code: str) -> str | None:
        """The id in the first source that has one. Raises ApiError if that is not fit to be an id."""
        for source in sources:
            if source.part == "header":
                raw = self.header(source.name)
            else:
                raw = _spelled(_value_at(self._body, source.name), source, error_code)
            if raw and not is_unfilled(raw):
                return _checked(raw, source, error_code)
        return None

    def _inputs_from_last(self) -> Iterator[Message]:
        """They are read one by one, since an agent's request has hundreds and the last few will do."""
        field = self._api.outbound.messages_field
        sent = self._body.get(field)
        if not isinstance(sent, list):
            yield from reversed(self._messages)
            return
        for written in reversed(sent):
            if written.get("role") != "assistant":
                yield from reversed(self._api.read({field: [written]}, {}))

    @cached_property
    def _messages(self) -> list[Message]:
        return self._api.read(self._body, {})


class Clients:
    """The `clients` and `identify` settings of one config."""

    def __init__(self, config: Config) -> None:
        self._is_on = any((config.clients, config.identify.conversation, config.identify.user))
        self._programs = [PROGRAMS[name] for name in config.clients]
        self._conversation_sources = [as_id_source(text) for text in config.identify.conversation]
        self._user_sources = [
            *(IdSource("header", program.user) for program in self._programs if program.user),
            *(as_id_source(text) for text in config.identify.user),
        ]

    async def identify(
        self, api: Inbound, scope: Scope, body: Json, size: int, headers: MemoryHeaders
    ) -> Identity:
        """`body` has passed the API's `check`, and was `size` bytes. Raises ApiError for a bad id."""
        if not self._is_on or not api.has_messages:
            return Identity(headers)
        request = _Request(api, scope, body)
        if headers.conversation is not None or api.conversation(body) is not None:
            return Identity(self._with_user(request, headers))
        return await offload(size > HEAVY_BYTES, lambda: self._search(request, headers))

    def names_user(self, scope: Scope, body: Json) -> bool:
        """Whether any request, even one with no conversation, has a value in one of the user's sources."""
        for source in self._user_sources:
            if source.part == "header":
                value = dict(scope["headers"]).get(source.name.lower().encode())
            else:
                value = _value_at(body, source.name)
            if value not in (None, "", b""):
                return True
        return False

    def _search(self, request: _Request, headers: MemoryHeaders) -> Identity:
        for program in self._programs:
            if not request.has_header(program.chat):
                continue
            measures_own_context = request.only_counts and program.manages_context
            if measures_own_context or any(_shows(request, sign) for sign in program.side_calls):
                return Identity(headers, is_side_call=True)
            chat = request.header_id(program.chat)
            if chat is None:
                continue
            if any(fnmatchcase(chat, pattern) for pattern in program.unsaved_chats):
                return Identity(headers)
            return Identity(self._with_user(request, _in_chat(request, program, chat, headers)))

        conversation = request.first_id(self._conversation_sources, _CONVERSATION_ERROR)
        if conversation is None:
            return Identity(headers)
        return Identity(self._with_user(request, replace(headers, conversation=conversation)))

    def _with_user(self, request: _Request, headers: MemoryHeaders) -> MemoryHeaders:
        if headers.user:
            return headers
        return replace(headers, user=request.first_id(self._user_sources, _USER_ERROR) or "")


def _in_chat(request: _Request, program: Program, chat: str, headers: MemoryHeaders) -> MemoryHeaders:
    """The headers with the conversation of a program's chat, or of a sub-agent that the chat started."""
    headers = replace(headers, client_resends=program.manages_context)
    if program.agent and (agent := request.header_id(program.agent)):
        source = IdSource("header", program.agent)
        conversation = _checked(f"{chat}:{agent}".encode(), source, _CONVERSATION_ERROR)
        return replace(headers, conversation=conversation, metadata={"parent": chat})
    if parent := request.header_id(program.parent):
        return replace(headers, conversation=chat, metadata={"parent": parent})
    return replace(headers, conversation=chat)


def _shows(request: _Request, sign: Sign) -> bool:
    """Whether a request has this sign of a side call."""
    match sign:
        case HeaderIsSet(header):
            return bool(request.header(header))
        case KindIsNot(header, field, usual):
            return _value_at(_json_in(request.header(header)), field) not in (None, usual)
        case LastPromptStarts(words):
            return any(text.startswith(words) for text in request.last_prompt_parts())
        case ToollessPromptStarts(words):
            if request.has_tools:
                return False
            return any(text.startswith(words) for text in request.texts("user")[:1])
        case ToollessOneOff(chat_mark):
            if request.has_tools or request.texts("assistant"):
                return False
            return not any(chat_mark in text for text in request.texts(*SYSTEM_ROLES))


def _json_in(header: bytes) -> Any:
    try:
        return loads(header)
    except (ValueError, RecursionError):
        return None


def _value_at(value: Any, path: str) -> Any:
    """What a dotted path leads to, or None."""
    for key in path.split("."):
        if not isinstance(value, dict):
            return None
        value = value.get(key)
    return value


def _spelled(value: Any, source: IdSource, error_code: str) -> bytes:
    """A body's value as a header would spell it."""
    if value is None:
        return b""
    if type(value) not in (str, int):  # `isinstance` would take true and false for numbers.
        raise ApiError(400, f"The id in `{source}` must be text or a whole number.", error_code)
    return str(value).encode(errors="surrogatepass")


def _checked(raw: bytes, source: IdSource, error_code: str) -> str:
    try:
        return check_id(raw)
    except ApiError:
        rules = "1 to 256 bytes of UTF-8, with no control characters or outer spaces"
        raise ApiError(400, f"The id in `{source}` must be {rules}.", error_code) from None

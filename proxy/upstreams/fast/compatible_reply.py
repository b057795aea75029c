"""The reply of a provider that speaks OpenAI's chat protocol.

Most replies and chunks need no change, which one look at their shape shows, and these pass as they came.
A chunk is ordinary if it only goes on with a reply: it has one choice, and no ending, usage or error. Fields
of the provider's own do not matter. At most its delta has to be put into OpenAI's terms.
"""

from typing import Annotated, Any, Literal

import litellm
import msgspec
from msgspec import UNSET, Meta, Struct, UnsetType

from middleware.errors import ApiError
from middleware.support import Json, loads
from middleware.wire import CHAT_OUT, reported_error

from ..litellm_stream import encode
from .chat_reply import ChatReply, as_json, read_by_litellm

# litellm gives these under other names too.
_RENAMED_COUNTS = (
    "cache_read_input_tokens",
    "cache_creation_input_tokens",
    "cache_creation_tokens",
    "cache_write_tokens",
    "reasoning_tokens",
)


class _Function(Struct, gc=False):
    name: Annotated[str, Meta(pattern=r"^(?!multi_tool_use\.)")]
    arguments: str


class _Call(Struct, gc=False):
    id: Annotated[str, Meta(min_length=1)]
    type: Literal["function"]
    function: _Function


class _Message(Struct, gc=False, forbid_unknown_fields=True):
    role: Literal["assistant"]
    # litellm looks into text that starts like a thought or a call.
    content: Annotated[str, Meta(pattern=r'^(?!$|<|\s*\{\s*"(name|arguments)")')] | None
    reasoning_content: str | None = None
    tool_calls: list[_Call] | None = None
    annotations: tuple[()] | None = None
    refusal: None = None
    reasoning: None = None
    audio: None = None
    function_call: None = None


class _Choice(Struct, gc=False):
    message: _Message
    finish_reason: Literal["stop", "length", "tool_calls"]


class _Usage(Struct, gc=False):
    prompt_tokens: int
    completion_tokens: int
    total_tokens: int
    prompt_cache_hit_tokens: int | None = None
    prompt_tokens_details: Json | None = None


class _PlainReply(Struct, gc=False):
    id: str
    object: Literal["chat.completion"]
    choices: tuple[_Choice]
    usage: Json


class _Delta(Struct, gc=False):
    content: str | None = None
    role: str | UnsetType | None = UNSET
    reasoning: str | None = None
    tool_calls: list[msgspec.Raw] | None = None


class _ChunkChoice(Struct, gc=False):
    delta: _Delta
    finish_reason: UnsetType | None = UNSET
    error: None = None


class _OrdinaryChunk(Struct, gc=False):
    object: Literal["chat.completion.chunk"]
    choices: tuple[_ChunkChoice]
    usage: None = None
    error: None = None


_check_reply = msgspec.json.Decoder(_PlainReply).decode
_read_ordinary = msgspec.json.Decoder(_OrdinaryChunk).decode


class CompatibleReply(ChatReply):
    """`config` is litellm's for the provider, and `fields` are those of the request."""

    def __init__(self, config: Any, model: str, fields: Json, wants_usage: bool) -> None:
        super().__init__(model, wants_usage)
        self._config = config
        self._fields = fields

    def whole(self, body: bytes) -> bytes:
        if _is_plain(body):
            return body
        reply = loads(body)
        _raise_any_error(reply)
        CHAT_OUT.decoder().take_whole(reply)
        parsed = read_by_litellm(self._config, self.model, self._fields, body)
        parsed.model = reply.get("model") or self.model
        return encode(parsed, exclude_none=False)

    def shortcut(self, block: bytes) -> bytes:
        if self.has_finished or not (self.has_begun and block.startswith(b"data: ")):
            return b""
        data = block[6:]
        try:
            (choice,) = _read_ordinary(data).choices  # This fails for a block of several events, too.
        except (msgspec.DecodeError, UnicodeError):
            return b""
        delta = choice.delta
        if choice.finish_reason is None and delta.role is UNSET and not (delta.reasoning or delta.tool_calls):
            return block
        chunk = loads(data)
        if delta.reasoning:
            self._rename_reasoning(chunk["choices"][0]["delta"])
        return self.ordinary_event(chunk)

    def feed(self, data: bytes) -> bytes:
        if b"\n" not in data and (event := self.shortcut(b"data: %b\n\n" % data)):
            return event
        if data == b"[DONE]":  # This says that the reply is complete, even without a finish reason.
            return self.finish("stop") + self.flush()
        return super().feed(data)

    def final_usage(self, usage: Json) -> Json:
        if _is_plain_usage(usage):
            return usage
        return dict(self._parsed(self.envelope | {"choices": [], "usage": usage})["usage"])

    def translate(self, chunk: Json) -> bytes:
        _raise_any_error(chunk)
        if "x_groq" in chunk and not chunk.get("usage"):
            chunk["usage"] = (chunk["x_groq"] or {}).get("usage")
        for choice in chunk.get("choices") or ():
            delta = choice.get("delta") or {}
            if isinstance(delta.get("content"), list):
                choice["delta"] = self._parsed(chunk)["choices"][0]["delta"]
            elif delta.get("reasoning"):
                self._rename_reasoning(delta)
        event, reason = self.take(chunk)
        return event + self.finish(reason) if reason else event

    def _rename_reasoning(self, delta: Json) -> None:
        delta["reasoning_content"] = delta["reasoning"]
        if not isinstance(self._config, litellm.OpenrouterConfig):  # For that, litellm leaves both names.
            del delta["reasoning"]

    def _parsed(self, chunk: Json) -> Json:
        """A chunk as litellm reads it."""
        return as_json(self._config.get_model_response_iterator(None, False).chunk_parser(chunk))


def _is_plain(body: bytes) -> bool:
    try:
        reply = _check_reply(body)
    except (msgspec.DecodeError, UnicodeError):
        return False
    (choice,) = reply.choices
    hides_calls = choice.message.tool_calls and choice.finish_reason == "stop"
    return _is_plain_usage(reply.usage) and not hides_calls


def _is_plain_usage(usage: Json) -> bool:
    """Whether its counts add up, and are each where OpenAI's clients look for them."""
    try:
        counts = msgspec.convert(usage, _Usage)
    except (msgspec.ValidationError, UnicodeError):
        return False
    details = counts.prompt_tokens_details or {}
    if any(map(usage.get, _RENAMED_COUNTS)) or any(map(details.get, _RENAMED_COUNTS)):
        return False
    if counts.prompt_cache_hit_tokens and counts.prompt_cache_hit_tokens != details.get("cached_tokens"):
        return False
    return counts.prompt_tokens + counts.completion_tokens == counts.total_tokens


def _raise_any_error(reply: Json) -> None:
    """Raises ApiError for a failure that a provider reports under a 200, in a whole reply or a chunk."""
    if reply.get("error") or reply.get("object") == "error":
        raise reported_error(reply)
    for choice in reply.get("choices") or ():
        if choice.get("error"):
            raise reported_error(choice)
        if choice.get("finish_reason") in ("error", "abort"):
            raise ApiError(502, "The provider ended its reply with an error.")

"""The parts of a chat request that we rely on. Any other field passes unchecked."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct


class Part(Struct, gc=False):
    type: str
    text: str | None = None
    refusal: str | None = None


class Function(Struct, gc=False):
    name: str | None = None
    arguments: str | None = None
    input: str | None = None


class ToolCall(Struct, gc=False):
    id: str | None = None
    function: Function | None = None
    custom: Function | None = None


class Audio(Struct, gc=False):
    transcript: str | None = None


class ChatMessage(Struct, gc=False):
    role: Literal["system", "developer", "user", "assistant", "tool", "function"]
    content: str | list[Part] | None = None
    refusal: str | None = None
    tool_calls: list[ToolCall] | None = None
    tool_call_id: str | None = None
    audio: Audio | None = None


class ChatRequest(Struct):
    messages: Annotated[list[ChatMessage], Meta(min_length=1)]
    model: str = ""
    stream: bool | None = None
    stream_options: dict[str, Any] | None = None
    tools: list[dict[str, Any]] | None = None
    response_format: dict[str, Any] | None = None
    max_tokens: int | None = None
    max_completion_tokens: int | None = None

"""The parts of a chat request that we rely on. Any other field passes unchecked."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from ...support import dumps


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


def spell_arguments(messages: Any) -> bool:
    """Turn arguments that came as an object into the text that the API asks for. False if none did."""
    changed = False
    for message in _objects_in(messages):
        for call in _objects_in(message.get("tool_calls")):
            function = call.get("function")
            if isinstance(function, dict) and isinstance(function.get("arguments"), dict | list):
                function["arguments"] = dumps(function["arguments"]).decode()
                changed = True
    return changed


def _objects_in(values: Any) -> list[dict[str, Any]]:
    return [value for value in values if isinstance(value, dict)] if isinstance(values, list) else []

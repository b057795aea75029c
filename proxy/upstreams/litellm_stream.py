"""litellm's streams, as server-sent events."""

from collections.abc import AsyncGenerator
from contextlib import suppress
from typing import Any

import httpx

from middleware.errors import ApiError
from middleware.support import Json
from middleware.wire import sse

# Where the usage that litellm has read by the finish reason, or just after it, is all that there is.
_PLAIN_ENDINGS = ("anthropic", "azure", "openai")


def encode(model: Any, exclude_none: bool = True) -> bytes:
    serializer = model.__pydantic_serializer__
    return bytes(serializer.to_json(model, exclude_none=exclude_none, warnings=False, by_alias=True))


async def response_events(stream: Any, arguments: Json) -> AsyncGenerator[bytes, None]:
    bridged = getattr(stream, "litellm_custom_stream_wrapper", None)
    async for event in stream:
        if bridged and bridged.sent_last_chunk:
            _check_finished(bridged)
        kind = getattr(event.type, "value", event.type)
        yield b"event: %b\ndata: %b\n\n" % (kind.encode(), encode(event))


async def chat_events(stream: Any, arguments: Json) -> AsyncGenerator[bytes, None]:
    may_stop_early = stream.custom_llm_provider in _PLAIN_ENDINGS and arguments.get("n", 1) == 1
    async for chunk in stream:
        if stream.sent_last_chunk:
            _check_finished(stream)
        yield _event(chunk)
        if stream.sent_last_chunk and may_stop_early:
            # Read to its end, litellm rebuilds and prices the whole reply: a quarter of a stream's cost.
            may_stop_early = False
            usage, late = await _read_rest(stream)
            for each in late:
                yield _event(each)
            if not arguments.get("stream_options", {}).get("include_usage"):
                break
            if usage:  # Otherwise litellm is left to count it.
                yield _event(chunk.model_copy(update={"choices": [], "usage": usage}))
                break
    yield sse.DONE


async def _read_rest(stream: Any) -> tuple[Any, list[Any]]:
    """The usage, and any content after the finish reason. Reading it all also keeps the connection."""
    usage, late = stream.final_usage(), []
    with suppress(httpx.TransportError):
        async for raw in stream.completion_stream:
            usage = getattr(raw, "usage", None) or usage
            if getattr(raw, "choices", None) and (chunk := stream.chunk_creator(raw)):
                late += [chunk] * any(
                    choice.delta.content or choice.delta.tool_calls for choice in chunk.choices
                )
    return usage, late


def _check_finished(stream: Any) -> None:
    """litellm makes up a "stop" for a stream that ends without a reason."""
    if not (
        stream.received_finish_reason
        or stream.intermittent_finish_reason
        or stream.received_any_finish_reason
    ):
        raise ApiError(502, "The provider's stream ended before the reply did.", "stream_broken")


def _event(chunk: Any) -> bytes:
    data = encode(chunk)
    if b'"finish_reason"' not in data:  # The one null that clients count on.
        data = data.replace(b'"choices":[{', b'"choices":[{"finish_reason":null,', 1)
    return b"data: %b\n\n" % data

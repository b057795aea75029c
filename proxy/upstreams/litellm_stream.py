"""litellm's streams, as server-sent events."""

from collections.abc import AsyncGenerator
from contextlib import suppress
from typing import Any

import httpx
from litellm.types.utils import StreamingChoices

from middleware.errors import ApiError
from middleware.support import Json, dumps
from middleware.wire import sse

# Where the usage that litellm has read by the finish reason, or just after it, is all that there is.
_PLAIN_ENDINGS = ("anthropic", "azure", "openai")


def encode(model: Any, exclude_none: bool = True) -> bytes:
    """One of litellm's pydantic objects, as JSON."""
    if isinstance(model, dict):  # A reply of Messages, which it leaves as it came.
        return dumps(model)
    serializer = model.__pydantic_serializer__
    return bytes(serializer.to_json(model, exclude_none=exclude_none, warnings=False, by_alias=True))


async def response_events(stream: Any, arguments: Json) -> AsyncGenerator[bytes, None]:
    """The events of a Responses stream, which litellm may be making out of a chat stream."""
    chat_stream = getattr(stream, "litellm_custom_stream_wrapper", None)
    async for event in stream:
        if chat_stream:
            _check_ending(chat_stream)
        kind = getattr(event.type, "value", event.type)
        yield b"event: %b\ndata: %b\n\n" % (kind.encode(), encode(event))


async def message_events(stream: Any, arguments: Json) -> AsyncGenerator[bytes, None]:
    """The events of a Messages stream, which litellm has encoded already."""
    async for data in stream:
        if data:
            yield data


def chat_events(stream: Any, arguments: Json) -> AsyncGenerator[bytes, None]:
    """The events of a chat stream."""
    if arguments.get("n", 1) > 1:
        return _events_of_several_choices(stream)
    wants_usage = bool(arguments.get("stream_options", {}).get("include_usage"))
    return _events_of_one_choice(stream, wants_usage)


async def _events_of_one_choice(stream: Any, wants_usage: bool) -> AsyncGenerator[bytes, None]:
    """Read to its end, litellm rebuilds and prices the whole reply: a quarter of a stream's cost.

    So where we can, we take over at the finish reason.
    """
    may_take_over = stream.custom_llm_provider in _PLAIN_ENDINGS
    async for chunk in stream:
        _check_ending(stream)
        yield _event(chunk)
        if stream.sent_last_chunk and may_take_over:
            may_take_over = False
            usage, late_chunks = await _read_rest(stream)
            for late_chunk in late_chunks:
                yield _event(late_chunk)
            if not wants_usage:
                break
            if usage:  # Otherwise litellm is left to count it.
                yield _event(chunk.model_copy(update={"choices": [], "usage": usage}))
                break
    yield sse.DONE


async def _events_of_several_choices(stream: Any) -> AsyncGenerator[bytes, None]:
    """litellm gives the first finish reason to choice 0, whoever's it was, and drops the others.

    It does keep a note of them all, so we send those at the end, before the usage.
    """
    usage_chunks = []
    chunk: Any = None
    async for chunk in stream:
        _check_ending(stream)
        if stream.received_finish_reasons:
            for choice in chunk.choices:
                choice.finish_reason = None
        if getattr(chunk, "usage", None):
            usage_chunks.append(chunk)
        else:
            yield _event(chunk)
    for index, reason in stream.received_finish_reasons.items():
        ending = StreamingChoices(index=index, finish_reason=reason)
        yield _event(chunk.model_copy(update={"choices": [ending], "usage": None}))
    for chunk in usage_chunks:
        yield _event(chunk)
    yield sse.DONE


async def _read_rest(stream: Any) -> tuple[Any, list[Any]]:
    """The usage, and any content after the finish reason. Reading it all also keeps the connection."""
    usage = stream.final_usage()
    late_chunks = []
    with suppress(httpx.TransportError):
        async for raw in stream.completion_stream:
            usage = getattr(raw, "usage", None) or usage
            if not getattr(raw, "choices", None):
                continue
            chunk = stream.chunk_creator(raw)
            if chunk and _has_content(chunk):
                late_chunks.append(chunk)
    return usage, late_chunks


def _has_content(chunk: Any) -> bool:
    return any(choice.delta.content or choice.delta.tool_calls for choice in chunk.choices)


def _check_ending(stream: Any) -> None:
    """Raises ApiError if litellm has made up a "stop", as it does for a stream that ends without a reason."""
    if not stream.sent_last_chunk:
        return
    signs = (
        stream.received_finish_reason,
        stream.intermittent_finish_reason,
        stream.received_any_finish_reason,
    )
    if not any(signs):
        raise ApiError(502, "The provider's stream ended before the reply did.", "stream_broken")


def _event(chunk: Any) -> bytes:
    data = encode(chunk)
    if b'"finish_reason"' not in data:  # The one null that clients count on.
        data = data.replace(b'"choices":[{', b'"choices":[{"finish_reason":null,', 1)
    return b"data: %b\n\n" % data

"""The way to every other provider. Importing this module takes seconds, so it is loaded in a thread."""

import logging
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

os.environ.setdefault("LITELLM_MODE", "PRODUCTION")  # Or it reads any .env that it finds.
os.environ.setdefault("LITELLM_OFFLINE_MODE", "true")
os.environ.setdefault("AIOHTTP_CONNECTOR_LIMIT_PER_HOST", "0")
os.environ.setdefault("AIOHTTP_CONNECTOR_LIMIT", "0")
os.environ.setdefault("REPEATED_STREAMING_CHUNK_LIMIT", "100000")  # A table's rule is many equal chunks.

import litellm

from middleware.call import Call
from middleware.errors import ApiError
from middleware.wire import sse

from ..environment import hide_openai_key
from .base import Answer, Upstream
from .litellm_errors import translate
from .litellm_request import arguments

litellm.suppress_debug_info = True
litellm.disable_streaming_logging = True
for name in ("LiteLLM", "LiteLLM Router", "LiteLLM Proxy"):  # Its warnings can quote messages.
    logging.getLogger(name).setLevel(logging.CRITICAL)

_CALLS = {"chat": "acompletion", "responses": "aresponses", "embeddings": "aembedding"}


class ViaLitellm:
    @asynccontextmanager
    async def open(self, upstream: Upstream, call: Call) -> AsyncIterator[Answer]:
        hide_openai_key()
        given = await arguments(upstream, call)
        try:
            reply = await getattr(litellm, _CALLS[call.dialect.name])(**given)
        except Exception as error:  # Providers' code raises anything.
            raise translate(error, upstream, answered=False) from error
        if not given.get("stream"):
            yield Answer(_encode(reply, exclude_none=call.dialect.name != "chat"))
            return
        stream = _Stream(reply, upstream, call.dialect.name == "chat")
        try:
            yield Answer(await stream.read(), stream.read)
        finally:
            await reply.aclose()

    async def close(self) -> None:
        await litellm.close_litellm_async_clients()


class _Stream:
    def __init__(self, events: Any, upstream: Upstream, is_chat: bool) -> None:
        self._upstream = upstream
        self._events = events
        self._is_chat = is_chat
        self._chunks: Any = events if is_chat else getattr(events, "litellm_custom_stream_wrapper", None)
        self._ended = False

    async def read(self) -> bytes:
        if self._ended:
            return b""
        try:
            event = await anext(self._events)
        except StopAsyncIteration:
            self._ended = True
            return sse.DONE if self._is_chat else b""
        except Exception as error:
            raise translate(error, self._upstream, answered=True) from error
        if self._chunks is not None and self._was_cut():
            raise ApiError(502, "The provider's stream ended before the reply did.", "stream_broken")
        if self._is_chat:
            return _chunk(event)
        kind = getattr(event.type, "value", event.type)
        return b"event: %b\ndata: %b\n\n" % (kind.encode(), _encode(event))

    def _was_cut(self) -> bool:
        """litellm makes up a "stop" for a stream that ends without a reason."""
        chunks = self._chunks
        return chunks.sent_last_chunk and not (
            chunks.received_finish_reason
            or chunks.intermittent_finish_reason
            or chunks.received_any_finish_reason
        )


def _encode(model: Any, exclude_none: bool = True) -> bytes:
    data: bytes = model.__pydantic_serializer__.to_json(
        model, exclude_none=exclude_none, warnings=False, by_alias=True
    )
    return data


def _chunk(event: Any) -> bytes:
    data = _encode(event)
    if b'"finish_reason"' not in data:  # The one null that clients count on.
        data = data.replace(b'"choices":[{', b'"choices":[{"finish_reason":null,', 1)
    return b"data: %b\n\n" % data

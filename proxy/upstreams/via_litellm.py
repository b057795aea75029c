"""The way to every other provider. Importing this module takes seconds, so it is loaded in a thread."""

import logging
import os
import re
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

from .base import Answer, Upstream, passed_headers
from .litellm_request import arguments

litellm.suppress_debug_info = True
litellm.disable_streaming_logging = True
litellm.turn_off_message_logging = True
for name in ("LiteLLM", "LiteLLM Router", "LiteLLM Proxy"):  # Its warnings can quote messages.
    logging.getLogger(name).setLevel(logging.CRITICAL)

_CALLS = {"chat": "acompletion", "responses": "aresponses", "embeddings": "aembedding"}


class ViaLitellm:
    @asynccontextmanager
    async def open(self, upstream: Upstream, call: Call) -> AsyncIterator[Answer]:
        given = await arguments(upstream, call)
        try:
            reply = await getattr(litellm, _CALLS[call.dialect.name])(**given)
        except Exception as error:  # Providers' code raises anything.
            raise _translate(error) from error
        if not given.get("stream"):
            yield Answer(_encode(reply))
            return
        stream = _Stream(reply, call.dialect.name == "chat")
        try:
            yield Answer(await stream.read(), stream.read)
        finally:
            await reply.aclose()

    async def close(self) -> None:
        await litellm.close_litellm_async_clients()


class _Stream:
    def __init__(self, events: Any, is_chat: bool) -> None:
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
            raise _translate(error) from error
        if self._chunks is not None and self._was_cut():
            raise ApiError(502, "The provider's stream ended before the reply did.", "stream_broken")
        if self._is_chat:
            return b"data: %b\n\n" % _encode(event)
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


def _encode(model: Any) -> bytes:
    return model.__pydantic_serializer__.to_json(model, exclude_none=True, warnings=False, by_alias=True)  # type: ignore[no-any-return]


def _translate(error: Exception) -> ApiError:
    """The provider's own status, message and Retry-After, from wherever litellm has put them."""
    error = getattr(error, "original_exception", None) or error
    status = getattr(error, "status_code", None)
    if isinstance(error, litellm.exceptions.Timeout):
        status = 504
    elif (
        isinstance(error, litellm.exceptions.APIConnectionError)
        or not isinstance(status, int)
        or status < 400
    ):
        status = 502
    headers = passed_headers(getattr(error, "litellm_response_headers", None) or {})
    text = str(getattr(error, "message", None) or error).partition("\nTraceback")[0]
    if body := re.search(r"\{.*\}", text[:20_000], re.DOTALL):
        reported = ApiError.from_body(body[0], status, headers)
        if str(reported) != body[0][:1000]:
            return reported
    message = re.sub(r"^(litellm\.\w+: |\w+Error: |\w+Exception( \w+Error)? - )+", "", text)
    code = (
        "context_length_exceeded"
        if isinstance(error, litellm.exceptions.ContextWindowExceededError)
        else None
    )
    return ApiError(status, message[:2000], code, headers=headers)

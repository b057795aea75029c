"""The way to every other provider. Importing this module takes seconds, so it is loaded in a thread."""

import logging
import os
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager

os.environ.setdefault("LITELLM_MODE", "PRODUCTION")  # Or it reads any .env that it finds.
os.environ.setdefault("LITELLM_OFFLINE_MODE", "true")
os.environ.setdefault("AIOHTTP_CONNECTOR_LIMIT_PER_HOST", "0")
os.environ.setdefault("AIOHTTP_CONNECTOR_LIMIT", "0")
os.environ.setdefault("REPEATED_STREAMING_CHUNK_LIMIT", "100000")  # A table's rule is many equal chunks.

import litellm

from middleware.call import Call
from middleware.errors import ApiError

from ..config.environment import hide_openai_key
from .base import Answer, Upstream
from .litellm_errors import translate
from .litellm_request import arguments
from .litellm_stream import chat_events, encode, response_events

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
        is_chat = call.dialect.name == "chat"
        if not given.get("stream"):
            yield Answer(encode(reply, exclude_none=not is_chat))
            return
        events = chat_events(reply, given) if is_chat else response_events(reply)

        async def read() -> bytes:
            try:
                return await anext(events, b"")
            except ApiError:
                raise
            except Exception as error:
                raise translate(error, upstream, answered=True) from error

        async with aclosing(reply), aclosing(events):
            yield Answer(await read(), read)

    async def close(self) -> None:
        await litellm.close_litellm_async_clients()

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

from middleware.errors import ApiError
from middleware.prompt import Prompt
from middleware.turn import TurnRequest
from middleware.wire import Reply

from ..config.environment import hide_openai_key
from .endpoint import Endpoint
from .litellm_apis import LITELLM_APIS
from .litellm_errors import translate
from .litellm_request import arguments
from .litellm_stream import encode

litellm.suppress_debug_info = True
litellm.disable_streaming_logging = True
for name in ("LiteLLM", "LiteLLM Router", "LiteLLM Proxy"):  # Its warnings can quote messages.
    logging.getLogger(name).setLevel(logging.CRITICAL)


class ViaLitellm:
    @asynccontextmanager
    async def open(self, endpoint: Endpoint, request: TurnRequest, prompt: Prompt) -> AsyncIterator[Reply]:
        hide_openai_key()
        format = request.api.outbound
        api = LITELLM_APIS[format]
        given = await arguments(endpoint, request, prompt)
        api.adapt(given, endpoint)
        try:
            reply = await getattr(litellm, api.function)(**given)
        except Exception as error:  # Providers' code raises anything.
            raise translate(error, endpoint, answered=False) from error
        if not (given.get("stream") and api.events):
            yield endpoint.reply(format, encode(reply, exclude_none=not api.keeps_nulls))
            return
        events = api.events(reply, given)

        async def read() -> bytes:
            try:
                return await anext(events, b"")
            except ApiError:
                raise
            except Exception as error:
                raise translate(error, endpoint, answered=True) from error

        async with aclosing(reply), aclosing(events):
            yield endpoint.reply(format, await read(), read)

    async def close(self) -> None:
        await litellm.close_litellm_async_clients()

"""The way to a provider that lacks the client's API: a request goes as chat, and its reply is translated."""

from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager

from msgspec.structs import replace

from middleware.prompt import MemoryPrompt, Prompt
from middleware.support import Json, offload
from middleware.turn import TurnRequest
from middleware.wire import CHAT_IN, CHAT_OUT, KeepAlive, Reply, Translator, translated

from .endpoint import Endpoint, Transport


class Bridge:
    """The transport that serves another API over a transport for chat."""

    def __init__(self, chat: Transport) -> None:
        self._chat = chat

    async def prepare(
        self, endpoint: Endpoint, request: TurnRequest, prompt: Prompt, on_life: KeepAlive
    ) -> AbstractAsyncContextManager[Reply]:
        body = self._fields(endpoint, request)
        if isinstance(prompt, MemoryPrompt):  # That has the messages already, for any API.
            prompt = replace(prompt, rewrite=request.api.chat_messages)
        else:
            body["messages"] = await offload(request.is_heavy, lambda: self._messages(request))
        as_chat = replace(request, api=CHAT_IN, body=body, headers=replace(request.headers, for_provider={}))
        call = await self._chat.prepare(endpoint, as_chat, prompt, on_life)
        return translating(call, request.api.chat_translator(request.body), on_life)

    def _fields(self, endpoint: Endpoint, request: TurnRequest) -> Json:
        return request.api.chat_fields(request.body)

    def _messages(self, request: TurnRequest) -> list[Json]:
        messages = request.api.read(request.body, {})
        return CHAT_OUT.write([each for message in messages for each in request.api.chat_messages(message)])


@asynccontextmanager
async def translating(
    call: AbstractAsyncContextManager[Reply], translator: Translator, on_life: KeepAlive
) -> AsyncIterator[Reply]:
    """The same call, with its reply translated."""
    async with call as reply:
        yield await translated(reply, translator, on_life)

"""The way to a provider that lacks the client's API: a request goes as chat, and its reply is translated."""

from contextlib import AbstractAsyncContextManager
from typing import Any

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
        return Translating(call, request.api.chat_translator(request.body), on_life)

    def _fields(self, endpoint: Endpoint, request: TurnRequest) -> Json:
        return request.api.chat_fields(request.body)

    def _messages(self, request: TurnRequest) -> list[Json]:
        messages = request.api.read(request.body, {})
        return CHAT_OUT.write([each for message in messages for each in request.api.chat_messages(message)])


class Translating:
    """A call with its reply translated. It is a class because a generator costs far more."""

    def __init__(
        self, call: AbstractAsyncContextManager[Reply], translator: Translator, on_life: KeepAlive
    ) -> None:
        self._call = call
        self._translator = translator
        self._on_life = on_life

    async def __aenter__(self) -> Reply:
        reply = await self._call.__aenter__()
        try:
            return await translated(reply, self._translator, self._on_life)
        except BaseException as error:
            await self._call.__aexit__(type(error), error, error.__traceback__)
            raise

    async def __aexit__(self, *failure: Any) -> None:
        await self._call.__aexit__(*failure)

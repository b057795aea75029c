"""The way for a Responses request to a provider that has only chat.

litellm can translate this too, and is the reference. It gets any request that we do not fully know.
"""

from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager

from msgspec.structs import replace

from middleware.messages import calls_of
from middleware.prompt import Prompt
from middleware.support import Json
from middleware.turn import TurnRequest
from middleware.wire import OPENAI_FIELDS, RESPONSES_OUT, KeepAlive, Reply, Untranslatable

from ..providers.fields import with_defaults
from ..providers.responses import fitted
from .bridge import Bridge
from .endpoint import Endpoint, Transport


class ResponsesBridge(Bridge):
    def __init__(self, chat: Transport, load_litellm: Callable[[], Awaitable[Transport]]) -> None:
        super().__init__(chat)
        self._load_litellm = load_litellm

    async def prepare(
        self, endpoint: Endpoint, request: TurnRequest, prompt: Prompt, on_life: KeepAlive
    ) -> AbstractAsyncContextManager[Reply]:
        try:
            return await super().prepare(endpoint, _over_defaults(request, endpoint.params), prompt, on_life)
        except Untranslatable:
            litellm = await self._load_litellm()
            return await litellm.prepare(endpoint, request, prompt, on_life)

    def _fields(self, endpoint: Endpoint, request: TurnRequest) -> Json:
        return fitted(super()._fields(endpoint, request), request.body, endpoint.provider, endpoint.model)

    def _messages(self, request: TurnRequest) -> list[Json]:
        if request.api.previous(request.body):
            raise Untranslatable("it continues a response that we do not have")
        messages = super()._messages(request)
        _check_sound(messages)
        return messages


def _over_defaults(request: TurnRequest, params: Json) -> TurnRequest:
    """A route's `params` may be in this API's terms, so they go in before the translation."""
    if not params:
        return request
    if "instructions" in params:
        raise Untranslatable("its route has instructions")
    defaults = {name: value for name, value in params.items() if name in OPENAI_FIELDS}
    fields = {name: value for name, value in request.body.items() if value is not None}
    return replace(request, body=with_defaults(fields, defaults, RESPONSES_OUT))


def _check_sound(messages: list[Json]) -> None:
    """Without memory, nothing of ours repairs a prompt. litellm has its own ways to."""
    if not messages:
        raise Untranslatable("it has no input")
    called: set[str] = set()
    for message in messages:
        called.update(call["id"] for call in calls_of(message))
        if message["role"] == "tool" and message["tool_call_id"] not in called:
            raise Untranslatable("a result has no call")
        if message["role"] == "user" and not message["content"]:
            raise Untranslatable("a message is empty")

"""The Conversations API, as an ASGI app: OpenAI's calls and our own, on the same conversations."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import NamedTuple
from urllib.parse import quote, unquote_to_bytes

from msgspec import Struct
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from ..errors import ApiError
from ..history import check_id
from ..memory import Memory
from ..support import Json, dumps
from ..turn import RouteMemory
from ..wire import error_response
from . import context, conversations, transcript
from .request import Request


class _Call(NamedTuple):
    answer: Callable[[Request], Awaitable[Json]]
    query: type[Struct] = Struct  # Its fields are the parameters that the call takes.


_CALLS: dict[tuple[str, str], _Call] = {
    ("GET", ""): _Call(conversations.index, conversations.IndexQuery),
    ("POST", ""): _Call(conversations.create),
    ("GET", "*"): _Call(conversations.retrieve),
    ("POST", "*"): _Call(conversations.update),
    ("DELETE", "*"): _Call(conversations.delete),
    ("POST", "*/rewind"): _Call(conversations.rewind, conversations.Rewind),
    ("GET", "*/context"): _Call(context.show, context.ContextQuery),
    ("GET", "*/messages"): _Call(transcript.messages, transcript.MessagesQuery),
    ("GET", "*/items"): _Call(transcript.items, transcript.ItemsQuery),
    ("POST", "*/items"): _Call(transcript.add_items),
    ("GET", "*/items/*"): _Call(transcript.item),
}


class ConversationsApi:
    """Serves paths that end in /conversations and below, wherever it is mounted."""

    def __init__(
        self,
        memory: Memory,
        tenant: Callable[[Scope], str],
        route: Callable[[Scope, str | None], RouteMemory],
        max_body: int,
    ) -> None:
        self._memory = memory
        self._tenant = tenant
        self._route = route
        self._max_body = max_body

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            response = Response(dumps(await self._answer(scope, receive)), media_type="application/json")
        except ApiError as error:
            response = error_response(error)
        await response(scope, receive, send)

    async def _answer(self, scope: Scope, receive: Receive) -> Json:
        # An id may hold a slash, so the path is split before it is decoded.
        raw: bytes = scope.get("raw_path") or quote(scope["path"]).encode()
        parts = raw.rstrip(b"/").partition(b"/conversations/")[2].split(b"/")
        ids = [check_id(unquote_to_bytes(part)) for part in parts[::2] if part]
        pattern = _pattern_of(parts)
        if not (call := _CALLS.get((scope["method"], pattern))):
            raise unknown_path(scope, wrong_method=any(pattern == known for _, known in _CALLS))
        route = partial(self._route, scope)
        request = Request(self._memory, self._tenant(scope), ids, route, scope, receive, self._max_body)
        request.check_parameters(call.query)
        return await call.answer(request)


def unknown_path(scope: Scope, wrong_method: bool = False) -> ApiError:
    message = f"There is no {scope['method']} {scope['path'][:200]}."
    if wrong_method:
        return ApiError(405, message, "method_not_allowed")
    return ApiError(404, message, "unknown_url")


def _pattern_of(parts: list[bytes]) -> str:
    """A path with `*` for each id. Ids and names alternate."""
    words = [part.decode("latin-1") for part in parts]
    words[::2] = ["*" if part else "" for part in parts[::2]]
    return "/".join(words)

"""The Conversations API, as an ASGI app: OpenAI's calls and our own, on the same conversations."""

from collections.abc import Awaitable, Callable
from functools import partial
from urllib.parse import quote, unquote_to_bytes

from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from ..call import Profile, check_id
from ..errors import ApiError
from ..memory import Memory
from ..support.json import Json, dumps
from . import context, conversations, transcript
from .request import Request

_CALLS: dict[tuple[str, str], Callable[[Request], Awaitable[Json]]] = {
    ("GET", ""): conversations.index,
    ("POST", ""): conversations.create,
    ("GET", "*"): conversations.retrieve,
    ("POST", "*"): conversations.update,
    ("DELETE", "*"): conversations.delete,
    ("POST", "*/rewind"): conversations.rewind,
    ("GET", "*/context"): context.show,
    ("GET", "*/messages"): transcript.messages,
    ("GET", "*/items"): transcript.items,
    ("POST", "*/items"): transcript.add_items,
    ("GET", "*/items/*"): transcript.item,
}


class ConversationsApi:
    """Serves paths that end in /conversations and below, wherever it is mounted."""

    def __init__(
        self,
        memory: Memory,
        tenant: Callable[[Scope], str],
        profile: Callable[[Scope, str | None], Profile],
        max_body: int,
    ) -> None:
        self._memory = memory
        self._tenant = tenant
        self._profile = profile
        self._max_body = max_body

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            response = Response(dumps(await self._answer(scope, receive)), media_type="application/json")
        except ApiError as error:
            response = error.response()
        await response(scope, receive, send)

    async def _answer(self, scope: Scope, receive: Receive) -> Json:
        # An id may hold a slash, so the path is split before it is decoded.
        raw: bytes = scope.get("raw_path") or quote(scope["path"]).encode()
        parts = raw.rstrip(b"/").partition(b"/conversations/")[2].split(b"/")
        ids = [check_id(unquote_to_bytes(part)) for part in parts[::2] if part]
        pattern = "/".join(
            part.decode("latin-1") if index % 2 else "*" * bool(part) for index, part in enumerate(parts)
        )
        if not (call := _CALLS.get((scope["method"], pattern))):
            raise unknown_path(scope, any(pattern == known for _, known in _CALLS))
        profile = partial(self._profile, scope)
        return await call(
            Request(self._memory, self._tenant(scope), ids, profile, scope, receive, self._max_body)
        )


def unknown_path(scope: Scope, wrong_method: bool = False) -> ApiError:
    message = f"There is no {scope['method']} {scope['path'][:200]}."
    return (
        ApiError(405, message, "method_not_allowed")
        if wrong_method
        else ApiError(404, message, "unknown_url")
    )

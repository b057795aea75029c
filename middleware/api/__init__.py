"""The Conversations API, as an ASGI app: OpenAI's calls and our own, on conversations and users."""

from collections.abc import Awaitable, Callable
from typing import NamedTuple
from urllib.parse import quote, unquote_to_bytes

from msgspec import Struct
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from ..errors import ApiError
from ..history import check_id, check_user
from ..memory import Memory
from ..support import Json, dumps, offload
from ..wire import error_response
from . import context, conversations, listing, past_context, transcript, users
from .request import Host, Request

__all__ = ["ConversationsApi", "Host", "unknown_path"]


class _Call(NamedTuple):
    answer: Callable[[Request], Awaitable[Json]]
    query: type[Struct] = Struct  # Its fields are the parameters that the call takes.


_CALLS: dict[tuple[str, str], _Call] = {
    ("GET", "conversations"): _Call(listing.index, listing.ListQuery),
    ("POST", "conversations"): _Call(conversations.create),
    ("GET", "conversations/*"): _Call(conversations.retrieve),
    ("POST", "conversations/*"): _Call(conversations.update),
    ("DELETE", "conversations/*"): _Call(conversations.delete),
    ("POST", "conversations/*/rewind"): _Call(conversations.rewind, conversations.Rewind),
    ("GET", "conversations/*/context"): _Call(context.show, context.ContextQuery),
    ("POST", "conversations/*/context"): _Call(context.show_for_body),
    ("GET", "conversations/*/messages"): _Call(transcript.messages, transcript.MessagesQuery),
    ("GET", "conversations/*/messages/*/context"): _Call(past_context.show),
    ("GET", "conversations/*/items"): _Call(transcript.items, transcript.ItemsQuery),
    ("POST", "conversations/*/items"): _Call(transcript.add_items),
    ("GET", "conversations/*/items/*"): _Call(transcript.item),
    ("DELETE", "conversations/*/items/*"): _Call(conversations.erase_item),
    ("GET", "users"): _Call(users.index, users.UsersQuery),
    ("GET", "users/*"): _Call(users.retrieve),
    ("DELETE", "users/*"): _Call(users.delete),
    ("GET", "users/*/note"): _Call(users.note),
    ("PUT", "users/*/note"): _Call(users.put_note),
    ("POST", "users/*/tokens"): _Call(users.mint_token),
}


class ConversationsApi:
    """Serves /conversations, /users and all below them, under its host's root."""

    def __init__(self, memory: Memory, host: Host) -> None:
        self._memory = memory
        self._host = host

    @staticmethod
    def serves(path: str) -> bool:
        """Whether a path, from the root on, is one of ours."""
        return (path + "/").startswith(("/conversations/", "/users/"))

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            answer = await self._answer(scope, receive)
            body = await offload(True, lambda: dumps(answer))  # A page of messages has no bound in bytes.
            response = Response(body, media_type="application/json")
        except ApiError as error:
            response = error_response(error)
        await response(scope, receive, send)

    async def _answer(self, scope: Scope, receive: Receive) -> Json:
        # An id may hold a slash, so the path is split before it is decoded.
        raw: bytes = scope.get("raw_path") or quote(scope["path"]).encode()
        parts = raw.rstrip(b"/").partition(quote(self._host.root + "/").encode())[2].split(b"/")
        pattern = _pattern_of(parts)
        if not (call := _CALLS.get((scope["method"], pattern))):
            raise unknown_path(scope, wrong_method=any(pattern == known for _, known in _CALLS))
        check = check_user if parts[0] == b"users" else check_id
        ids = [check(unquote_to_bytes(part)) for part in parts[1::2]]
        request = Request(self._memory, self._host, self._host.actor(scope), ids, scope, receive)
        request.check_parameters(call.query)
        return await call.answer(request)


def unknown_path(scope: Scope, wrong_method: bool = False, hint: str = "") -> ApiError:
    message = f"There is no {scope['method']} {scope['path'][:200]}. {hint}".rstrip()
    if wrong_method:
        return ApiError(405, message, "method_not_allowed")
    return ApiError(404, message, "unknown_url")


def _pattern_of(parts: list[bytes]) -> str:
    """A path with `*` for each id. Names and ids alternate."""
    words = [part.decode("latin-1") for part in parts]
    words[1::2] = ["*" if part else "" for part in parts[1::2]]
    return "/".join(words)

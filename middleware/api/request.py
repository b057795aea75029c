"""What every call of the Conversations API starts from."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import msgspec
from starlette.datastructures import QueryParams
from starlette.types import Receive, Scope

from ..errors import ApiError
from ..history import Actor, Conversation, no_conversation
from ..memory import Memory
from ..stores import Key
from ..support import Json
from ..turn import RouteMemory
from ..wire import conform, parse_body, read_body

T = TypeVar("T")

# OpenAI defines the first two, to ask for fields that we always give. Azure's clients send the third.
_WITHOUT_EFFECT = ("include", "include[]", "api-version")


class Host(NamedTuple):
    """What the API needs from the gateway, or from the embedded middleware."""

    root: str  # The first part of a path that is like this is followed by /conversations or /users.
    max_body: int
    actor: Callable[[Scope], Actor]
    route: Callable[[Scope, str | None], RouteMemory]  # By its name, to show what it would be given.
    mint_token: Callable[[Scope, str, Json], Awaitable[Json]]  # For a user, on the terms in a body.


@dataclass
class Request:
    memory: Memory
    host: Host
    actor: Actor
    ids: list[str]  # From the path: a conversation's or a user's, then an item's.
    scope: Scope
    receive: Receive

    @property
    def key(self) -> Key:
        return self.actor.key(self.ids[0])

    def route(self, name: str | None) -> RouteMemory:
        return self.host.route(self.scope, name)

    async def conversation(self) -> Conversation:
        conversation = await self.memory.conversation(self.key, self.actor)
        if not conversation.head:
            raise no_conversation(self.ids[0])
        return conversation

    def check_parameters(self, shape: type[msgspec.Struct]) -> None:
        """A filter that was ignored would look like one that everything matched."""
        known = shape.__struct_fields__
        parameters = QueryParams(self.scope["query_string"])
        for name in parameters:
            if name in _WITHOUT_EFFECT:
                continue
            if name not in known:
                takes = ", ".join(known) or "none"
                raise ApiError(
                    400,
                    f"Unknown query parameter {name[:60]!r}. This call takes: {takes}.",
                    "unknown_parameter",
                )
            if len(parameters.getlist(name)) > 1:
                raise ApiError(400, f"The query parameter {name!r} is given twice.", "invalid_value")

    def query(self, shape: type[T]) -> T:
        try:
            return msgspec.convert(dict(QueryParams(self.scope["query_string"])), shape, strict=False)
        except msgspec.ValidationError as error:
            raise ApiError(400, f"Invalid query: {error}", "invalid_value") from error

    async def body(self, shape: Any) -> Json:
        data = await read_body(self.scope, self.receive, self.host.max_body)
        return await parse_body(data or b"{}", lambda body: conform(body, shape))


def page(rows: list[Json], limit: int) -> Json:
    """`rows` has one more than `limit` if there are more."""
    data = rows[:limit]
    return {
        "object": "list",
        "data": data,
        "first_id": data[0]["id"] if data else None,
        "last_id": data[-1]["id"] if data else None,
        "has_more": len(rows) > limit,
    }

"""What every call of the Conversations API starts from."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import msgspec
from starlette.datastructures import QueryParams
from starlette.types import Receive, Scope

from ..errors import ApiError
from ..history import Conversation
from ..memory import Memory
from ..stores import Key
from ..support import Json
from ..turn import RouteMemory
from ..wire import conform, parse_body, read_body

T = TypeVar("T")

# OpenAI defines the first two, to ask for fields that we always give. Azure's clients send the third.
_WITHOUT_EFFECT = ("include", "include[]", "api-version")


@dataclass
class Request:
    memory: Memory
    tenant: str
    ids: list[str]  # From the path: the conversation's, then an item's.
    route: Callable[[str | None], RouteMemory]
    scope: Scope
    receive: Receive
    max_body: int

    @property
    def key(self) -> Key:
        return Key(self.tenant, self.ids[0])

    async def conversation(self) -> Conversation:
        conversation = await self.memory.conversation(self.key)
        if not conversation.head:
            raise self.not_found()
        return conversation

    def not_found(self) -> ApiError:
        return ApiError(404, f"There is no conversation with id {self.ids[0]!r}.", "not_found")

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
        data = await read_body(self.scope, self.receive, self.max_body)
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

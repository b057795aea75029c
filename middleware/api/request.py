"""What every call of the Conversations API starts from."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import msgspec
from starlette.datastructures import QueryParams
from starlette.types import Receive, Scope

from ..call import Profile, parse_body, read_body
from ..errors import ApiError
from ..history.log import Log
from ..memory import Memory
from ..stores import Key
from ..support.json import Json
from ..wire.dialect import conform

T = TypeVar("T")


@dataclass
class Request:
    memory: Memory
    tenant: str
    ids: list[str]  # From the path: the conversation's, then an item's.
    profile: Callable[[str | None], Profile]
    scope: Scope
    receive: Receive
    max_body: int

    @property
    def key(self) -> Key:
        return Key(self.tenant, self.ids[0])

    async def log(self) -> Log:
        log = await self.memory.logs.load(self.key)
        if not log.head:
            raise self.not_found()
        return log

    def not_found(self) -> ApiError:
        return ApiError(404, f"There is no conversation with id {self.ids[0]!r}.", "not_found")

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
    first, last = (data[0]["id"], data[-1]["id"]) if data else (None, None)
    return {"object": "list", "data": data, "first_id": first, "last_id": last, "has_more": len(rows) > limit}

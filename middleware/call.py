"""One request to a model, parsed once and handed down through the layers."""

import gc
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from starlette.types import Receive, Scope, Send

from .errors import ApiError
from .prompt import Policy
from .prompt.prompt import Prompt
from .prompt.repair import Target
from .support.deadline import Deadline
from .support.json import Json, dumps, loads
from .support.work import HEAVY_BYTES, offload
from .wire.dialect import Dialect

MAX_BODY = 32 << 20
MAX_DEPTH = 200
MAX_ID = 256
MODES = ("auto", "append", "replace", "read-only")

_UPLOAD_PAUSE = 60


class Profile(NamedTuple):
    """What the memory layer knows of a route."""

    name: str
    policy: Policy
    target: Target
    system: str | None = None
    context_window: int | None = None


class Asked(NamedTuple):
    """What a request's headers ask of the memory."""

    conversation: str | None = None
    mode: str = "auto"
    idempotency_key: bytes = b""


@dataclass(slots=True)
class Call:
    dialect: Dialect
    body: Json
    profile: Profile
    target: Target  # The upstream that is being tried, which a fallback changes.
    tenant: str = ""
    conversation: str | None = None
    mode: str = "auto"
    idempotency_key: bytes = b""
    heavy: bool = False
    prompt: Prompt | None = None  # Set by the memory layer, as are the following.
    outcome: str = "error"
    usage: Json | None = None
    sent_at: float = 0  # Times by `time.perf_counter`.
    first_byte_at: float = 0
    commit_seconds: float = 0

    @classmethod
    def received(
        cls, dialect: Dialect, body: Json, size: int, profile: Profile, tenant: str, asked: Asked
    ) -> "Call":
        conversation = agreed_id(asked.conversation, dialect.conversation(body))
        heavy = size > HEAVY_BYTES
        return cls(
            dialect,
            body,
            profile,
            profile.target,
            tenant,
            conversation,
            asked.mode,
            asked.idempotency_key,
            heavy,
        )

    @property
    def has_memory(self) -> bool:
        return self.conversation is not None and self.profile.policy.policy != "none"

    async def encode(self, fields: Json | None = None) -> bytes:
        """The body to forward to `target`, with these fields in place of the client's."""
        fields, prompt = fields or self.body, self.prompt
        if prompt is None:
            return dumps(
                self.dialect.with_system(fields, system) if (system := self.profile.system) else fields
            )
        heavy = self.heavy or len(prompt.history) > 3000
        return await offload(heavy, lambda: prompt.encode(fields, self.dialect, self.target))


Forward = Callable[[Call, Send], Awaitable[None]]
"""Answers a call as an ASGI app would, or raises ApiError."""


def memory_headers(scope: Scope) -> Asked:
    conversation, mode, key = None, "auto", b""
    for name, value in scope["headers"]:
        if name == b"x-conversation-id":
            conversation = agreed_id(conversation, check_id(value))
        elif name == b"x-conversation-mode":
            mode = value.decode("latin-1").strip().lower()
        elif name == b"idempotency-key":
            key = value
    if mode not in MODES:
        raise ApiError(400, f"X-Conversation-Mode must be one of {', '.join(MODES)}.", "invalid_mode")
    return Asked(conversation, mode, key)


def agreed_id(header: str | None, other: str | None) -> str | None:
    if other is None:
        return header
    if header not in (None, other):
        raise ApiError(400, "The request names two different conversations.", "invalid_conversation_id")
    return check_id(other.encode(errors="surrogatepass"))


def check_id(raw: bytes) -> str:
    if not raw.strip() or len(raw) > MAX_ID:
        problem = f"must be 1 to {MAX_ID} bytes and not blank"
    elif raw != raw.strip() or min(raw.replace(b"\t", b" ")) < 32 or 127 in raw:
        problem = "must fit in a header, with no control characters or outer spaces"
    else:
        try:
            return raw.decode()
        except UnicodeDecodeError:
            problem = "must be UTF-8"
    raise ApiError(400, f"A conversation id (X-Conversation-Id) {problem}.", "invalid_conversation_id")


async def read_body(scope: Scope, receive: Receive, limit: int = MAX_BODY) -> bytes:
    size = next((int(value) for name, value in scope["headers"] if name == b"content-length"), 0)
    chunks: list[bytes] = []
    read = 0
    while max(size, read) <= limit:
        try:
            with Deadline(_UPLOAD_PAUSE):
                message = await receive()
        except TimeoutError:
            raise ApiError(408, "The request's body stopped arriving.") from None
        if message["type"] != "http.request":
            raise ApiError(499, "The client left before it had sent its request.")
        chunks.append(message.get("body", b""))
        read += len(chunks[-1])
        if read <= limit and not message.get("more_body"):
            return b"".join(chunks)
    raise ApiError(413, f"The request's body is over the limit of {limit:,} bytes.", "request_too_large")


async def parse_body(data: bytes, check: Callable[[Json], Any] | None = None) -> Json:
    def parse() -> Json:
        try:
            body = loads(data)
        except ValueError as error:
            raise ApiError(400, f"The request's body is not valid JSON: {error}", "invalid_json") from error
        except RecursionError:
            raise _too_deep() from None
        if not isinstance(body, dict):
            raise ApiError(400, "The request's body must be a JSON object.", "invalid_json")
        check_depth(body)
        if check:
            check(body)
        return body

    return await offload(len(data) > HEAVY_BYTES, parse)


def check_depth(body: Json) -> None:
    level: list[Any] = [body]
    for _ in range(MAX_DEPTH):
        level = gc.get_referents(*level)  # The children of a whole level, in one C call.
        if not level:
            return
    if any(isinstance(value, dict | list) for value in level):
        raise _too_deep()


def _too_deep() -> ApiError:
    return ApiError(400, f"The request's JSON is nested more than {MAX_DEPTH} deep.", "invalid_json")

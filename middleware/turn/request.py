"""One request to a model. It is parsed once, the same way for the gateway and embedded, and never changes."""

import time
from typing import NamedTuple

from msgspec import Struct, field
from starlette.types import Scope

from ..errors import ApiError
from ..history import Actor, check_turn_id, user_in
from ..prompt import Policy, PromptRules
from ..recall import Embedder
from ..stores import Key
from ..support import HEAVY_TEXT, Json, is_heavy
from ..wire import Inbound

MODES = ("auto", "append", "replace", "read-only")


class RouteMemory(NamedTuple):
    """What the memory layer knows of a route."""

    name: str
    policy: Policy
    rules: PromptRules  # Of its first upstream.
    system: str | None = None
    context_window: int | None = None
    embedder: Embedder | None = None  # For recall, with the credentials of the request at hand.


class MemoryHeaders(Struct, frozen=True):
    """What a request's headers say to the memory."""

    conversation: str | None = None
    mode: str = "auto"
    user: str = ""
    idempotency_key: bytes = b""
    is_sdk_retry: bool = False  # The SDK says that an earlier attempt at this call failed.
    timeout: float | None = None  # Seconds after which the SDK gives up.
    client_resends: bool = False  # The program is known to send all that it wants the model to see.
    metadata: dict[str, str] = {}  # For a conversation that this request starts.
    for_provider: dict[str, str] = {}  # The client's headers that are part of its API.

    @classmethod
    def of(cls, scope: Scope, api: Inbound, reads_user: bool = True) -> "MemoryHeaders":
        headers: dict[bytes, bytes] = dict(scope["headers"])
        named = headers.get(b"x-conversation-id")
        conversation = None if named is None else check_turn_id(named)
        if len(headers) < len(scope["headers"]):  # Some header is repeated.
            for name, value in scope["headers"]:
                if name == b"x-conversation-id":
                    _agreed_id(conversation, check_turn_id(value))
        mode = headers.get(b"x-conversation-mode", b"auto").decode("latin-1").strip().lower()
        if mode not in MODES:
            raise ApiError(400, f"X-Conversation-Mode must be one of {', '.join(MODES)}.", "invalid_mode")
        if api.outbound.only_counts:
            mode = "read-only"
        timeout = headers.get(b"x-stainless-read-timeout") or headers.get(b"x-stainless-timeout")
        return cls(
            conversation,
            mode,
            user=user_in(scope) if reads_user and b"x-user-id" in headers else "",
            idempotency_key=headers.get(b"idempotency-key", b""),
            is_sdk_retry=headers.get(b"x-stainless-retry-count", b"0") != b"0",
            timeout=_seconds(timeout) if timeout else None,
            for_provider=_joined(scope, api.headers_for_provider) if api.headers_for_provider else {},
        )


class TurnRequest(Struct, frozen=True, kw_only=True):
    """Who asks what, in which conversation, on which route."""

    api: Inbound
    body: Json
    route: RouteMemory
    tenant: str = ""
    conversation: str | None = None
    headers: MemoryHeaders = MemoryHeaders()
    is_heavy: bool = False  # So large that work on it belongs in a thread.
    is_authenticated: bool = True  # If not, nothing is written until the upstream has accepted it.
    shares_account: bool = False  # Other tenants or users use the same account at the provider.
    is_confined: bool = False  # As in `Actor`.
    arrived: float = field(default_factory=time.perf_counter)

    @classmethod
    def parse(
        cls,
        api: Inbound,
        body: Json,
        size: int,
        route: RouteMemory,
        tenant: str,
        headers: MemoryHeaders,
        *,
        arrived: float,
        is_authenticated: bool = True,
        shares_account: bool = False,
        is_confined: bool = False,
    ) -> "TurnRequest":
        """`body` has passed the API's `check`, and was `size` bytes."""
        conversation = headers.conversation
        if (named := api.conversation(body)) is not None:
            conversation = _agreed_id(conversation, check_turn_id(named.encode(errors="surrogatepass")))
        has_memory = conversation is not None and route.policy.policy != "none"
        if has_memory:
            api.check_in_conversation(body)
        return cls(
            api=api,
            body=api.isolate(body, tenant, has_memory) if shares_account else body,
            route=route,
            tenant=tenant,
            conversation=conversation,
            headers=headers,
            is_heavy=size > HEAVY_TEXT and is_heavy(body, size),
            is_authenticated=is_authenticated,
            shares_account=shares_account,
            is_confined=is_confined,
            arrived=arrived,
        )

    @property
    def has_memory(self) -> bool:
        return self.conversation is not None and self.route.policy.policy != "none"

    def echoed_fields(self) -> Json:
        """The fields of a reply that come from this request, whatever the provider says."""
        fields = self.api.echoed_fields(self.body) if self.has_memory else {}
        return fields | self.api.own_system_fields(self.body) if self.is_confined else fields

    @property
    def user(self) -> str:
        return self.headers.user

    @property
    def actor(self) -> Actor:
        return Actor(self.tenant, self.headers.user, self.is_confined)

    @property
    def key(self) -> Key:
        return Key(self.tenant, self.conversation or "")


def _agreed_id(known: str | None, other: str) -> str:
    if known not in (None, other):
        raise ApiError(400, "The request names two different conversations.", "invalid_conversation_id")
    return other


def _joined(scope: Scope, names: tuple[bytes, ...]) -> dict[str, str]:
    """These of a request's headers. One that is repeated becomes a list."""
    found: dict[str, list[str]] = {}
    for name, value in scope["headers"]:
        if name in names:
            found.setdefault(name.decode(), []).append(value.decode("latin-1"))
    return {name: ",".join(values) for name, values in found.items()}


def _seconds(value: bytes) -> float | None:
    try:
        return float(value)
    except ValueError:  # The SDK writes "None" for no time-out.
        return None

"""What litellm would send for a request's settings.

To find out, it is called with stand-in messages, and stopped at the moment that it would connect.
"""

from typing import NamedTuple

from cachetools import TTLCache
from msgspec.structs import replace

from middleware.prompt import PassThrough
from middleware.support import Json, dumps, loads
from middleware.turn import TurnRequest
from middleware.wire import Outbound

from ..endpoint import Endpoint
from ..http import Call
from ..litellm_apis import LITELLM_APIS
from ..litellm_http import Stopped, can_be_stopped, stopping_at
from ..litellm_request import arguments_for
from .way import NotKnown

STAND_IN = "backscroll-stand-in"
QUESTION = [{"role": "user", "content": STAND_IN}]

_SECONDS = 30  # Its credentials may be a token that expires.
_CACHE_BYTES = 16 << 20
_BYTES_BESIDE_FIELDS = 2000
_SET_BY_US = ("host", "content-length", "accept-encoding", "connection", "user-agent")
_NEED_LITELLM = ("max_retries", "num_retries")  # Params that say how to call, and not what to send.


class Template(NamedTuple):
    """A call of litellm's. It is shared, so nothing may change it."""

    call: Call
    fields: Json  # The body, with the stand-in messages as litellm wrote them.

    def filled(self, body: bytes, format: Outbound) -> Call:
        return Call(self.call.url, self.call.headers, body, format, self.call.tls)


class _Kept(NamedTuple):
    template: Template | None
    size: int


_kept: TTLCache[object, _Kept] = TTLCache(_CACHE_BYTES, _SECONDS, getsizeof=lambda kept: kept.size)


async def template_for(endpoint: Endpoint, request: TurnRequest, messages: list[Json] = QUESTION) -> Template:
    """`messages` take the place of the request's, and hold `STAND_IN`. Raises NotKnown."""
    format = request.api.outbound
    body = request.body | {format.messages_field: messages}
    spelled = dumps(body)
    key = endpoint.rules, endpoint.api_key, format, request.has_memory, spelled
    kept = _kept.get(key)
    if kept is None:
        template = await _ask_litellm(endpoint, replace(request, body=loads(spelled)))
        kept = _Kept(template, _BYTES_BESIDE_FIELDS + 10 * len(spelled))  # Parsed, JSON grows.
        if kept.size < _CACHE_BYTES:
            _kept[key] = kept
    if kept.template is None:
        raise NotKnown
    return kept.template


async def _ask_litellm(endpoint: Endpoint, request: TurnRequest) -> Template | None:
    """None if litellm would make no call. It then has an error to give, or an answer of its own."""
    if any(map(endpoint.params.get, _NEED_LITELLM)) or not can_be_stopped():
        return None
    format = request.api.outbound
    api = LITELLM_APIS[format]
    arguments = await arguments_for(endpoint, request, PassThrough())
    api.adapt(arguments, endpoint)
    try:
        with stopping_at(STAND_IN.encode()):
            reply = await api.call(**arguments)
            if arguments.get("stream"):  # For some providers, litellm sends the request only now.
                await anext(reply)
    except Stopped as stopped:
        sent = stopped.request
        headers = {name: value for name, value in sent.headers.items() if name not in _SET_BY_US}
        return Template(Call(str(sent.url), headers, b"", format, stopped.tls), loads(sent.content))
    except Exception:  # Providers' code raises anything.
        return None
    return None

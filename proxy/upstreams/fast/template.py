"""What litellm would send for a request's settings.

To find out, it is called with stand-in messages, and stopped at the moment that it would connect. That
takes milliseconds, so its answer is kept for a while, for requests with the same endpoint, key and settings.
"""

import asyncio
from functools import partial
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
from ..litellm_http import Stopped, can_be_stopped, stopping
from ..litellm_request import arguments_for
from .varying import Holes, Path, Varying, holes_between, varying_in, with_values
from .way import NotKnown

STAND_IN = "backscroll-stand-in"
QUESTION = [{"role": "user", "content": STAND_IN}]

_SECONDS = 30  # Its credentials may be a token that expires.
_CACHE_BYTES = 16 << 20
_LARGEST = _CACHE_BYTES // 2
# These describe the program that makes the call.
_SET_BY_US = ("host", "content-length", "accept-encoding", "connection", "user-agent", "x-stainless-")


class Template(NamedTuple):
    """A call of litellm's. It is shared, so nothing may change it."""

    call: Call
    fields: Json  # The body, with the stand-in messages as litellm wrote them.

    def filled(self, body: bytes, format: Outbound) -> Call:
        return Call(self.call.url, self.call.headers, body, format, self.call.tls)


class _Answer(NamedTuple):
    """A template, and where a request's varying settings go in it."""

    template: Template
    holes: Holes


class _Kept(NamedTuple):
    """An answer that has come or is on its way, so that requests which arrive together ask once."""

    answer: asyncio.Task[_Answer | None]
    size: int


_kept: TTLCache[object, _Kept] = TTLCache(_CACHE_BYTES, _SECONDS, getsizeof=lambda kept: kept.size)


async def template_for(endpoint: Endpoint, request: TurnRequest, messages: list[Json] = QUESTION) -> Template:
    """`messages` take the place of the request's, and hold `STAND_IN`. Raises NotKnown."""
    body = request.body | {request.api.outbound.messages_field: messages}
    varying = varying_in(body)
    answer = await _answer_for(endpoint, request, body, varying)
    if answer is None and varying:
        answer = await _answer_for(endpoint, request, body, {})
    if answer is None:
        raise NotKnown
    template, holes = answer
    if not holes:
        return template
    values = {place: varying[path].own for place, path in holes.items()}
    return Template(template.call, with_values(template.fields, values))


async def _answer_for(
    endpoint: Endpoint, request: TurnRequest, body: Json, varying: dict[Path, Varying]
) -> _Answer | None:
    if varying:
        body = with_values(body, {path: setting.low for path, setting in varying.items()})
    lowest = dumps(body)
    # `rules` is one object for each endpoint of a config. Only the key can differ within it.
    key = endpoint.rules, endpoint.api_key, request.api, request.has_memory, lowest, *varying
    try:
        kept = _kept[key]  # A third of the work of `get`.
    except KeyError:
        size = _size_of(lowest)
        if size > _LARGEST:
            raise NotKnown from None
        kept = _kept[key] = _Kept(asyncio.create_task(_learn(endpoint, request, lowest, varying)), size)
        kept.answer.add_done_callback(partial(_weigh, key, size))
    return kept.answer.result() if kept.answer.done() else await asyncio.shield(kept.answer)


def _weigh(key: object, size: int, task: asyncio.Task[_Answer | None]) -> None:
    """Counts a template at its own size: litellm can make a large one of small settings, as by a `$ref`."""
    answer = None if task.cancelled() else task.result()
    if answer is None:
        return
    size = max(size, _size_of(dumps(answer.template.fields)))
    if size > _LARGEST:
        _kept.pop(key, None)
    else:
        _kept[key] = _Kept(task, size)


def _size_of(data: bytes) -> int:
    """About how many bytes it takes to keep a template with this JSON, which grows when it is parsed."""
    return 2000 + 10 * len(data)


async def _learn(
    endpoint: Endpoint, request: TurnRequest, lowest: bytes, varying: dict[Path, Varying]
) -> _Answer | None:
    """None if litellm would make no call, or if it does more with the varying settings than copy them."""
    try:
        low = await _ask_litellm(endpoint, replace(request, body=loads(lowest)))
        if not varying:
            return _Answer(low, {})
        highest = with_values(loads(lowest), {path: setting.high for path, setting in varying.items()})
        high = await _ask_litellm(endpoint, replace(request, body=highest))
        if low.call != high.call:
            return None
        return _Answer(low, holes_between(low.fields, high.fields, varying))
    except NotKnown:
        return None


async def _ask_litellm(endpoint: Endpoint, request: TurnRequest) -> Template:
    """Raises NotKnown if litellm would make no call. It then has an error to give, or a reply of its own."""
    if not can_be_stopped():
        raise NotKnown
    format = request.api.outbound
    api = LITELLM_APIS[format]
    try:
        arguments = await arguments_for(endpoint, request, PassThrough(), api.complete)
        api.adapt(arguments, endpoint)
        with stopping():
            reply = await api.call(**arguments)
            if arguments.get("stream"):  # For some providers, litellm sends the request only now.
                await anext(reply)
    except Stopped as stopped:
        sent = stopped.request
        if STAND_IN.encode() not in sent.content:  # It is another call, or the messages have been replaced.
            raise NotKnown from None
        headers = {name: value for name, value in sent.headers.items() if not name.startswith(_SET_BY_US)}
        return Template(Call(str(sent.url), headers, b"", format, stopped.tls), loads(sent.content))
    except Exception as error:  # Providers' code raises anything.
        raise NotKnown from error
    raise NotKnown

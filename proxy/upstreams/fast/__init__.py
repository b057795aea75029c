"""The fast ways: what litellm would send and return, without its cost for each message and each chunk.

litellm stays the reference. It is asked once what it would send for a request's settings (`template.py`),
which gives the address, the credentials and the provider's quirks. A way adds only the messages, and
translates the reply. Any request that a way does not fully know goes through litellm.
"""

from contextlib import AbstractAsyncContextManager
from typing import NoReturn

from middleware.prompt import Prompt
from middleware.turn import TurnRequest
from middleware.wire import KeepAlive, Outbound, Reply

from ..bridge import translating
from ..endpoint import Endpoint, Transport
from ..http import Http
from .way import NotKnown, Way

_WAYS: dict[tuple[str, Outbound], Way] = {}


class Fast:
    """The transport that takes a provider's fast way where it can."""

    def __init__(self, http: Http, litellm: Transport) -> None:
        self._http = http
        self._litellm = litellm

    async def prepare(
        self, endpoint: Endpoint, request: TurnRequest, prompt: Prompt, on_life: KeepAlive
    ) -> AbstractAsyncContextManager[Reply]:
        way = _WAYS.get((endpoint.provider, request.api.outbound), _no_way)
        try:
            call, translator = await way(endpoint, request, prompt)
        except NotKnown:
            return await self._litellm.prepare(endpoint, request, prompt, on_life)
        sending = self._http.send(endpoint, call)
        return translating(sending, translator, on_life) if translator else sending


async def _no_way(endpoint: Endpoint, request: TurnRequest, prompt: Prompt) -> NoReturn:
    raise NotKnown

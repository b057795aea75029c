"""The fast ways: what litellm would send and return, without its cost for each message and each chunk.

litellm stays the reference. It is asked once what it would send for a request's settings (`template.py`),
which gives the address, the credentials and the provider's quirks. A way adds only the messages, and
translates the reply. Any request that a way does not fully know goes through litellm.
"""

from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from functools import partial
from typing import Any, NoReturn

from middleware.errors import ApiError
from middleware.prompt import Prompt
from middleware.turn import TurnRequest
from middleware.wire import CHAT_OUT, COUNT_OUT, MESSAGES_OUT, RESPONSES_OUT, KeepAlive, Outbound, Reply

from ...providers.responses import WITH_RESPONSES
from ...providers.ways import COMPATIBLE_PROVIDERS
from ..bridge import Translating
from ..endpoint import Endpoint, Transport
from ..http import REDIRECTED, Http
from .anthropic_chat import anthropic_way
from .anthropic_messages import messages_way
from .compatible import compatible_way
from .gemini import gemini_way
from .responses import responses_way
from .way import NotKnown, Way

_WAYS: dict[tuple[str, Outbound], Way] = {
    **{(provider, CHAT_OUT): compatible_way for provider in COMPATIBLE_PROVIDERS},
    **{(provider, RESPONSES_OUT): responses_way for provider in WITH_RESPONSES},
    ("anthropic", CHAT_OUT): anthropic_way,
    ("anthropic", MESSAGES_OUT): messages_way,
    ("anthropic", COUNT_OUT): messages_way,
    ("gemini", CHAT_OUT): gemini_way,
}

# Words in a provider's 400 that litellm acts on. It tries again without a signature that Gemini refuses,
# and reports a bad key as a 401.
_REFUSALS_FOR_LITELLM = {"gemini": ("thought signature", "api key not valid")}

Sending = AbstractAsyncContextManager[Reply]


class Fast:
    """The transport that takes a provider's fast way where it can."""

    def __init__(self, http: Http, litellm: Transport) -> None:
        self._http = http
        self._litellm = litellm

    async def prepare(
        self, endpoint: Endpoint, request: TurnRequest, prompt: Prompt, on_life: KeepAlive
    ) -> Sending:
        through_litellm = partial(self._litellm.prepare, endpoint, request, prompt, on_life)
        format = request.api.outbound
        way = _WAYS.get((endpoint.provider, format), _no_way) if endpoint.speaks(format) else _no_way
        try:
            call, translator = await way(endpoint, request, prompt)
        except NotKnown:
            return await through_litellm()
        sending = self._http.send(endpoint, call)
        if translator:
            sending = Translating(sending, translator, on_life)
        return _HandingOver(sending, endpoint, through_litellm)


class _HandingOver:
    """A call that litellm makes again, if it fails to start in a way that litellm has an answer to."""

    def __init__(
        self, sending: Sending, endpoint: Endpoint, through_litellm: Callable[[], Awaitable[Sending]]
    ) -> None:
        self._sending = sending
        self._endpoint = endpoint
        self._through_litellm = through_litellm

    async def __aenter__(self) -> Reply:
        try:
            return await self._sending.__aenter__()
        except ApiError as error:
            if not _litellm_would_go_on(self._endpoint, error):
                raise
        self._sending = await self._through_litellm()
        return await self._sending.__aenter__()

    async def __aexit__(self, *failure: Any) -> None:
        await self._sending.__aexit__(*failure)


def _litellm_would_go_on(endpoint: Endpoint, error: ApiError) -> bool:
    if error.error.get("code") == REDIRECTED:
        return True
    refusals = _REFUSALS_FOR_LITELLM.get(endpoint.provider, ())
    return error.status == 400 and any(words in str(error).lower() for words in refusals)


async def _no_way(endpoint: Endpoint, request: TurnRequest, prompt: Prompt) -> NoReturn:
    raise NotKnown

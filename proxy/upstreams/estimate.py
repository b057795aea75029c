"""Counts a prompt's tokens ourselves, for a provider that cannot be asked to."""

from contextlib import AbstractAsyncContextManager, nullcontext

from middleware.prompt import Prompt, estimate_tokens
from middleware.support import HEAVY_BYTES, dumps, offload
from middleware.turn import TurnRequest
from middleware.wire import KeepAlive, Reply

from .endpoint import Endpoint


class Estimate:
    """The transport that answers a request for a count by itself."""

    async def prepare(
        self, endpoint: Endpoint, request: TurnRequest, prompt: Prompt, on_life: KeepAlive
    ) -> AbstractAsyncContextManager[Reply]:
        api = request.api
        data = await prompt.encode(request.body, api.outbound, endpoint.rules)
        tokens = await offload(len(data) > HEAVY_BYTES, lambda: estimate_tokens(api, data))
        return nullcontext(endpoint.reply(api.outbound, dumps(api.write_count(tokens))))

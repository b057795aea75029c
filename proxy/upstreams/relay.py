"""The way to upstreams that speak the client's API as it is: their bytes pass untouched."""

from contextlib import AbstractAsyncContextManager

from middleware.prompt import Prompt
from middleware.turn import TurnRequest
from middleware.wire import KeepAlive, Outbound, Reply

from ..providers.fields import split_fields, with_defaults
from .endpoint import Endpoint
from .http import OPENAI_BASE, Call, Http, with_path


class Relay:
    """The transport that sends a request as it is, and passes on the reply as it comes."""

    def __init__(self, http: Http) -> None:
        self._http = http

    async def prepare(
        self, endpoint: Endpoint, request: TurnRequest, prompt: Prompt, on_life: KeepAlive
    ) -> AbstractAsyncContextManager[Reply]:
        format = request.api.outbound
        standard, others = split_fields(request.body, format.fields, endpoint.provider)
        fields = with_defaults(standard | others, endpoint.params, format)
        fields["model"] = endpoint.model.partition("/")[2]
        url = _url(endpoint.api_base or OPENAI_BASE, format)
        headers = dict(request.headers.for_provider)
        if endpoint.api_key:
            headers["authorization"] = f"Bearer {endpoint.api_key}"
        body = await prompt.encode(fields, format, endpoint.rules)
        return self._http.send(endpoint, Call(url, headers, body, format))


def _url(api_base: str, format: Outbound) -> str:
    """A LiteLLM gateway serves OpenAI's APIs with or without /v1, but Anthropic's only with it."""
    if format.needs_version and not api_base.partition("?")[0].rstrip("/").endswith("/v1"):
        return with_path(api_base, "/v1" + format.path)
    return with_path(api_base, format.path)

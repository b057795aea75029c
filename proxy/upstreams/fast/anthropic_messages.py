"""The way for Messages to a provider that speaks it. The request passes as it is, and so does the reply."""

from msgspec.structs import replace

from middleware.prompt import Prompt
from middleware.support import Json
from middleware.turn import TurnRequest
from middleware.wire import CHAT_IN, MESSAGES_OUT

from ...providers.fields import split_fields
from ...providers.protection import with_route_body
from ..endpoint import Endpoint
from ..http import Call, with_path
from ..outgoing import with_headers
from .template import template_for

_ANTHROPIC = "https://api.anthropic.com/"


async def messages_way(endpoint: Endpoint, request: TurnRequest, prompt: Prompt) -> tuple[Call, None]:
    # For a chat request with no settings, litellm sends just the route's `params`, in Anthropic's terms.
    template = await template_for(endpoint, replace(request, api=CHAT_IN, body={}))
    format, call = request.api.outbound, template.call
    fields = _passed_fields(request, endpoint, is_anthropic=call.url.startswith(_ANTHROPIC))
    url = call.url
    if format.only_counts:
        url = with_path(url, format.path.removeprefix(MESSAGES_OUT.path))
    else:
        fields = with_route_body(template.fields | fields, endpoint.params.get("extra_body", {}))
    fields["model"] = template.fields["model"]
    body = await prompt.encode(fields, format, endpoint.rules)
    headers = with_headers(call.headers, request.headers.for_provider)
    return Call(url, headers, body, format, call.tls), None


def _passed_fields(request: TurnRequest, endpoint: Endpoint, is_anthropic: bool) -> Json:
    """Any other server may be a gateway, which would take some fields as settings of its own."""
    if is_anthropic:
        return dict(request.body)
    standard, others = split_fields(request.body, request.api.outbound.fields, endpoint.provider)
    return standard | others

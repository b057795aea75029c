"""The size of a request, by our own count."""

from ..messages.tokens import count, count_message
from ..support import dumps, loads
from ..wire import Inbound


def estimate_tokens(api: Inbound, data: bytes) -> int:
    body = loads(data)
    tokens = sum(map(count_message, api.read(body, {})))
    if tools := body.get("tools"):
        tokens += count(dumps(tools).decode())
    return tokens

"""The APIs as they are on the wire. Nothing outside this room asks which API a request used.

Each API has a folder, with an `Inbound` for the client's side and an `Outbound` for the provider's.
"""

from starlette.responses import Response

from ..errors import ApiError
from . import sse
from .anthropic import COUNT_IN, COUNT_OUT, MESSAGES_IN, MESSAGES_OUT
from .anthropic.call_ids import UniqueIds
from .anthropic.schema import Block
from .caching import BREAKPOINTS, CACHE_CONTROL, CacheMarks
from .chat import CHAT_IN, CHAT_OUT
from .chat.schema import ChatMessage
from .decoding import MAX_REPLY, Decoder, Usage, blame_provider, read_usage, reply_too_large
from .embeddings import EMBEDDINGS_IN, EMBEDDINGS_OUT
from .errors import VerbatimError, error_from_body, error_response, reported_error
from .formats import Inbound, Outbound, Translator, Untranslatable, conform
from .http import MAX_BODY, check_depth, parse_body, read_body
from .refusals import (
    blames_request,
    exceeds_window,
    is_too_long,
    may_be_too_long,
    stated_window,
    text_of_error,
)
from .reply import Headers, KeepAlive, Read, Reply, Take, begun
from .responses import RESPONSES_IN, RESPONSES_OUT
from .responses.counting import INPUT_TOKENS_IN, INPUT_TOKENS_OUT
from .responses.ids import restore_items
from .responses.items import Item, client_calls, emptied_item, listed_items, to_messages
from .responses.outbound import ResponsesOut
from .translation import translated

INBOUND: dict[str, Inbound] = {
    api.path: api for api in (CHAT_IN, RESPONSES_IN, INPUT_TOKENS_IN, MESSAGES_IN, COUNT_IN, EMBEDDINGS_IN)
}
OPENAI_FIELDS = CHAT_OUT.fields | RESPONSES_OUT.fields | EMBEDDINGS_OUT.fields


def error_response_at(path: str, error: ApiError) -> Response:
    """An error in the shape of the API at this path, for one that comes before the request is read."""
    api = INBOUND.get("/" + path.rstrip("/").partition("/v1/")[2], CHAT_IN)
    return api.error_response(error)


__all__ = [
    "BREAKPOINTS",
    "CACHE_CONTROL",
    "CHAT_IN",
    "CHAT_OUT",
    "COUNT_OUT",
    "EMBEDDINGS_IN",
    "EMBEDDINGS_OUT",
    "INBOUND",
    "INPUT_TOKENS_OUT",
    "MAX_BODY",
    "MAX_REPLY",
    "MESSAGES_OUT",
    "OPENAI_FIELDS",
    "RESPONSES_IN",
    "RESPONSES_OUT",
    "Block",
    "CacheMarks",
    "ChatMessage",
    "Decoder",
    "Headers",
    "Inbound",
    "Item",
    "KeepAlive",
    "Outbound",
    "Read",
    "Reply",
    "ResponsesOut",
    "Take",
    "Translator",
    "UniqueIds",
    "Untranslatable",
    "Usage",
    "VerbatimError",
    "begun",
    "blame_provider",
    "blames_request",
    "check_depth",
    "client_calls",
    "conform",
    "emptied_item",
    "error_from_body",
    "error_response",
    "error_response_at",
    "exceeds_window",
    "is_too_long",
    "listed_items",
    "may_be_too_long",
    "parse_body",
    "read_body",
    "read_usage",
    "reply_too_large",
    "reported_error",
    "restore_items",
    "sse",
    "stated_window",
    "text_of_error",
    "to_messages",
    "translated",
]

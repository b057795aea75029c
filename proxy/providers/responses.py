"""Which providers get a Responses request as chat, and how litellm would fit its settings to each."""

from middleware.support import Json
from middleware.wire import CHAT_OUT, RESPONSES_OUT, Untranslatable

from .fields import with_limit_named_for
from .ways import FAST_PROVIDERS

# litellm knows no Responses API at these. A test holds it to that, and to `WITHOUT_SEARCH`.
WITHOUT_RESPONSES = frozenset(("anthropic", "deepseek", "gemini", "groq", "mistral", "together_ai"))
WITH_RESPONSES = FAST_PROVIDERS - WITHOUT_RESPONSES
WITHOUT_SEARCH = ("mistral",)
# These run a search as a tool of their own, whose calls only litellm can turn into items.
_SEARCH_BY_TOOL = ("anthropic", "gemini", "groq")

# As a route's `params`, these do not apply to a Responses request, but would once it had become chat.
_FOR_CHAT_ALONE = CHAT_OUT.fields - RESPONSES_OUT.fields
_FOR_CHAT_ALONE -= {"max_completion_tokens", "max_tokens", "reasoning_effort"}
_FOR_LITELLMS_BRIDGE = {"thought_signature_in_tool_call_id"}


def takes_responses_as_chat(provider: str, chat_only: bool, params: Json) -> bool:
    if params.keys() & (_FOR_CHAT_ALONE | _FOR_LITELLMS_BRIDGE):
        return False
    if provider == "azure":  # litellm sends some of its chat requests to the Responses API.
        return False
    return chat_only or provider in WITHOUT_RESPONSES


def fitted(chat_fields: Json, request: Json, provider: str, model: str) -> Json:
    """A Responses request's settings in chat's form, for one provider. Raises Untranslatable."""
    fields = dict(chat_fields)
    if provider in WITHOUT_SEARCH:
        fields.pop("web_search_options", None)
    if provider in _SEARCH_BY_TOOL and "web_search_options" in fields:
        raise Untranslatable("it has a web search")
    if provider == "gemini" and "reasoning_effort" in fields and request["reasoning"].get("summary"):
        fields["reasoning_effort"] = request["reasoning"]
    return with_limit_named_for(provider, model, fields)

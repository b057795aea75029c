"""A Responses request's settings as chat's."""

from typing import Any, Literal

from ...support import Json
from .chat_tools import ChatTools
from .known import Known, known, without_nulls

_SAME_IN_CHAT = (
    "model",
    "prompt_cache_key",
    "safety_identifier",
    "service_tier",
    "stream",
    "temperature",
    "top_p",
    "user",
)


class _Reasoning(Known):
    effort: str | None = None
    summary: str | None = None  # A chat model shows its reasoning, or not, unasked.


class _PlainText(Known, tag="text"):
    pass


class _AnyJson(Known, tag="json_object"):
    pass


class _JsonSchema(Known, tag="json_schema"):
    name: str
    schema: Json
    strict: bool | None = None
    description: str | None = None


class _Text(Known):
    format: _PlainText | _AnyJson | _JsonSchema | None = None
    verbosity: str | None = None


class _ForcedTool(Known):
    type: Literal["function", "custom"]
    name: str


class _Settings(Known):
    max_output_tokens: int | None = None
    parallel_tool_calls: bool | None = None
    reasoning: _Reasoning | None = None
    text: _Text | None = None
    tool_choice: Literal["auto", "none", "required"] | _ForcedTool | None = None
    tools: list[Json] | None = None

    model: str = ""
    prompt_cache_key: str = ""
    safety_identifier: str = ""
    service_tier: str = ""
    stream: bool = False
    temperature: float = 1
    top_p: float = 1
    user: str = ""

    # These become the messages.
    conversation: Any = None
    input: Any = None
    instructions: str = ""
    previous_response_id: str = ""

    # These ask for nothing that a chat provider could do, or leave undone.
    background: Literal[False] = False
    client_metadata: Any = None
    include: list[Literal["reasoning.encrypted_content"]] | None = None
    metadata: dict[str, str] | None = None
    store: bool = True
    truncation: Literal["auto", "disabled"] = "disabled"


def chat_settings(body: Json) -> Json:
    """Raises Untranslatable for a field or a value that we do not know."""
    settings: _Settings = known(body, _Settings)
    fields = {name: body.get(name) for name in _SAME_IN_CHAT}
    fields["max_tokens"] = settings.max_output_tokens
    if settings.stream:
        fields["stream_options"] = {"include_usage": True}
    if settings.reasoning:
        fields["reasoning_effort"] = settings.reasoning.effort
    if settings.text:
        fields["response_format"] = _response_format(settings.text)
        fields["verbosity"] = settings.text.verbosity
    tools = ChatTools(settings.tools or [])
    fields["web_search_options"] = tools.search_options
    if tools.functions:
        fields["tools"] = tools.functions
        fields["tool_choice"] = _tool_choice(settings.tool_choice)
        fields["parallel_tool_calls"] = settings.parallel_tool_calls
    return without_nulls(fields)


def _response_format(text: _Text) -> Json | None:
    if isinstance(text.format, _JsonSchema):
        schema = {"name": text.format.name, "schema": text.format.schema, "strict": bool(text.format.strict)}
        return {"type": "json_schema", "json_schema": schema}
    if isinstance(text.format, _AnyJson):
        return {"type": "json_object"}
    return None


def _tool_choice(choice: str | _ForcedTool | None) -> str | Json | None:
    if isinstance(choice, _ForcedTool):
        return {"type": "function", "function": {"name": choice.name}}
    return choice

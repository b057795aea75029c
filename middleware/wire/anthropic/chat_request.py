"""The settings of a Messages request as chat's, for a provider that speaks only that."""

from hashlib import sha256

from ...errors import ApiError
from ...support import Json, word_set

_TRANSLATED = word_set("messages metadata output_config stop_sequences system thinking tool_choice tools")
# These only tune Anthropic's own service: its cache, its speed, and its editing of the context.
_HINTS = word_set("""cache_control context_management diagnostics fallback_credit_token fallbacks resumption
    server_timeout_minutes service_tier speed""")
_ONLY_ANTHROPIC = ("compaction", "container", "mcp_servers", "thread")
_TOOL_CHOICES = {"auto": "auto", "any": "required", "none": "none"}
_EFFORTS = {"low": "low", "medium": "medium"}  # Any other is "high", the most that every provider takes.
_LONGEST_USER = 64


def chat_fields(body: Json) -> Json:
    """A field that we do not know stays as it is. Raises ApiError for what only Anthropic can do."""
    _check(body)
    fields = {name: value for name, value in body.items() if name not in _TRANSLATED and name not in _HINTS}
    if body.get("stream"):
        fields["stream_options"] = {"include_usage": True}
    if stop := body.get("stop_sequences"):
        fields["stop"] = stop
    if user := (body.get("metadata") or {}).get("user_id"):
        fields["user"] = _short(str(user))
    if tools := body.get("tools"):
        fields["tools"] = list(map(_function, tools))
        fields |= _tool_choice(body.get("tool_choice") or {})

    output = body.get("output_config") or {}
    if effort := _effort(body.get("thinking") or {}, output.get("effort")):
        fields["reasoning_effort"] = effort
    if isinstance(output.get("format"), dict):
        schema = {"name": "output", "schema": output["format"].get("schema")}
        fields["response_format"] = {"type": "json_schema", "json_schema": schema}
    return fields


def _check(body: Json) -> None:
    for name in _ONLY_ANTHROPIC:
        if body.get(name):
            raise _needs_anthropic(f"`{name}`")
    for tool in body.get("tools") or ():
        if "input_schema" not in tool:
            raise _needs_anthropic(f"The tool {str(tool.get('type') or tool.get('name'))[:100]!r}")
    # In an older message a placeholder will do, or the conversation could never move.
    content = body["messages"][-1].get("content")
    for block in content if isinstance(content, list) else ():
        if _must_be_fetched(block):
            raise _needs_anthropic("A file's id, or a document's URL,")


def _must_be_fetched(block: Json) -> bool:
    source = block.get("source")
    if not isinstance(source, dict):
        return "file_id" in block
    return source.get("type") == "file" or (source.get("type") == "url" and block["type"] == "document")


def _function(tool: Json) -> Json:
    function = {key: tool[key] for key in ("name", "description") if key in tool}
    return {"type": "function", "function": function | {"parameters": tool["input_schema"]}}


def _tool_choice(choice: Json) -> Json:
    fields: Json = {}
    kind = str(choice.get("type"))
    if kind == "tool":
        fields["tool_choice"] = {"type": "function", "function": {"name": choice.get("name")}}
    elif kind in _TOOL_CHOICES:
        fields["tool_choice"] = _TOOL_CHOICES[kind]
    if choice.get("disable_parallel_tool_use"):
        fields["parallel_tool_calls"] = False
    return fields


def _effort(thinking: Json, effort: object) -> str | None:
    if thinking.get("type") == "disabled":
        return None
    if effort:
        return _EFFORTS.get(str(effort), "high")
    budget = thinking.get("budget_tokens")
    if not isinstance(budget, int):
        return "medium" if thinking else None
    if budget < 2048:
        return "low"
    return "medium" if budget < 8192 else "high"


def _short(user: str) -> str:
    if len(user) <= _LONGEST_USER:
        return user
    return sha256(user.encode(errors="replace")).hexdigest()


def _needs_anthropic(what: str) -> ApiError:
    return ApiError(
        400, f"{what} needs a provider that speaks Anthropic's API. This one does not.", "unsupported"
    )

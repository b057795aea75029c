"""The way to a provider's own Responses API. Its reply passes untouched."""

import re
from functools import lru_cache
from typing import Any

import litellm
from litellm.types.router import GenericLiteLLMParams
from msgspec.structs import replace

from middleware.messages import SYSTEM_ROLES, Message
from middleware.prompt import MemoryPrompt, Prompt
from middleware.support import Json, dumps, loads, offload
from middleware.turn import TurnRequest
from middleware.wire import RESPONSES_OUT, ResponsesOut

from ..endpoint import Endpoint
from ..http import Call
from ..litellm_request import mend_surrogates
from .settings import bare_model
from .template import QUESTION, template_for
from .way import NotKnown

# For other tools, litellm may run them itself, or rewrite ids in the reply.
_TOOLS = ("function", "custom", "namespace", "web_search", "web_search_preview")
_ITEMS = (
    "message",
    "reasoning",
    "function_call",
    "function_call_output",
    "custom_tool_call",
    "custom_tool_call_output",
    "web_search_call",
)
_PROMPT = ("input", "instructions")
_SYSTEM_ITEMS = [{"role": role, "content": "S"} for role in ("developer", "user", "system", "developer")]

# What litellm has packed into another provider's items, and cache markers, which it may translate.
_needs_litellm = re.compile(rb"encitem_|litellm_enc:|__thought__|thought_signature|cache_control").search


async def responses_way(endpoint: Endpoint, request: TurnRequest, prompt: Prompt) -> tuple[Call, None]:
    body = request.body
    tools = body.get("tools") or endpoint.params.get("tools") or ()
    if any(tool.get("type") not in _TOOLS for tool in tools):
        raise NotKnown
    if isinstance(prompt, MemoryPrompt):
        body, _ = RESPONSES_OUT.place_system(body, [])
    settings = {name: value for name, value in body.items() if name not in _PROMPT}
    template = await template_for(endpoint, replace(request, body=settings))
    fields = template.fields
    if fields.get("input") != QUESTION or bool(fields.get("stream")) != bool(body.get("stream")):
        raise NotKnown
    params = endpoint.params
    model = bare_model(endpoint.provider, endpoint.model)
    format = _format_for(endpoint.provider, model, params.get("base_model"), bool(params.get("drop_params")))
    own = {name: body[name] for name in _PROMPT if body.get(name) is not None}
    if not isinstance(prompt, MemoryPrompt):
        if "input" not in own:
            raise NotKnown
        own = loads(await prompt.encode(own, RESPONSES_OUT, endpoint.rules))
        if isinstance(own["input"], list):
            own["input"] = await offload(request.is_heavy, lambda: format.rewrite(own["input"]))
        data = dumps(fields | own)
    else:
        data = await prompt.encode(fields | own, format, endpoint.rules)
    return template.filled(mend_surrogates(data), RESPONSES_OUT), None


class _ProvidersOut(ResponsesOut):
    """One model's form of items. Its arguments are all the settings that bear on that form."""

    def __init__(self, provider: str, model: str, base_model: str | None, drops_params: bool) -> None:
        self._model = model
        self._settings = GenericLiteLLMParams(
            custom_llm_provider=provider, base_model=base_model, drop_params=drops_params
        )
        self._config: Any = litellm.utils.ProviderConfigManager.get_provider_responses_api_config(
            provider, model
        )
        if self._config is None:  # litellm would send it as chat.
            raise NotKnown
        self._leaves_system = self._transformed(_SYSTEM_ITEMS) == _SYSTEM_ITEMS

    def write(self, messages: list[Message]) -> list[Json]:
        return self.rewrite(super().write(messages))

    def rewrite(self, items: list[Json]) -> list[Json]:
        """Items as litellm sends them. Raises NotKnown."""
        if not items:
            return items
        if _needs_litellm(dumps(items)) or any(item.get("type", "message") not in _ITEMS for item in items):
            raise NotKnown
        if not self._leaves_system and any(item.get("role") in SYSTEM_ROLES for item in items):
            raise NotKnown  # litellm may move it out of its turn.
        return self._transformed(items)

    def _transformed(self, items: list[Json]) -> list[Json]:
        try:
            body = self._config.transform_responses_api_request(
                self._model, loads(dumps(items)), {}, self._settings, {}
            )
        except Exception as error:  # Providers' code raises anything, and litellm will report it.
            raise NotKnown from error
        return list(body["input"])


_format_for = lru_cache(256)(_ProvidersOut)

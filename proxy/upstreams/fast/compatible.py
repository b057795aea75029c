"""The way to providers that speak OpenAI's chat protocol, each with its own quirks."""

from functools import lru_cache, partial
from typing import Any

import litellm
from litellm.integrations.anthropic_cache_control_hook import AnthropicCacheControlHook

from middleware.messages import SYSTEM_ROLES, Message, public
from middleware.prompt import MemoryPrompt, Prompt
from middleware.support import Json, dumps, loads
from middleware.turn import TurnRequest
from middleware.wire import CHAT_OUT, Translator

from ...providers.rules import is_claude, make_ids_unique
from ..endpoint import Endpoint
from ..http import Call
from ..litellm_claude import cache_points
from .compatible_reply import CompatibleReply
from .messages import KnownMessage, Rewritten, are_only_words, encode_at_once, encode_by_turn
from .settings import bare_model, plain_chat_settings, wants_usage
from .template import QUESTION, template_for
from .way import NotKnown

_SYSTEM_IN_THE_MIDDLE = [*QUESTION, {"role": "assistant", "content": "A"}, {"role": "system", "content": "S"}]


async def compatible_way(endpoint: Endpoint, request: TurnRequest, prompt: Prompt) -> tuple[Call, Translator]:
    settings = plain_chat_settings(endpoint, request)
    template = await template_for(endpoint, request)
    fields = template.fields
    _check_template(fields, settings)
    params = endpoint.params
    format = _format_for(
        endpoint.provider,
        bare_model(endpoint.provider, endpoint.model),
        params.get("base_model"),
        bool(params.get("drop_params")),
        dumps(fields.get("thinking")),
    )
    if isinstance(prompt, MemoryPrompt) and is_claude(endpoint.provider, endpoint.model):
        adapt = partial(_for_claude, endpoint, request, prompt)
        body = await encode_at_once(format, fields, endpoint, request, prompt, adapt)
    else:
        body = await encode_by_turn(format, fields, endpoint, request, prompt)
    reply = CompatibleReply(format.reader, format.model, fields, wants_usage(settings))
    return template.filled(body, CHAT_OUT), reply


def _check_template(fields: Json, settings: Json) -> None:
    """Raises NotKnown if litellm would ask for another kind of reply than the client has, and convert it."""
    is_chat = fields.get("messages") == QUESTION and fields.get("n", 1) == 1
    fakes_stream = bool(fields.get("stream")) != bool(settings.get("stream"))
    fakes_format = settings.get("response_format") and "response_format" not in fields
    if fakes_stream or fakes_format or not is_chat:
        raise NotKnown


def _for_claude(
    endpoint: Endpoint, request: TurnRequest, prompt: MemoryPrompt, messages: list[Message]
) -> list[Message]:
    """Messages with the unique ids and the cache markers that they would get on their way to litellm."""
    make_ids_unique(messages)
    body = dumps([request.body | {"messages": None}, messages])
    points = cache_points(request, prompt, body, lists_system=True)
    if not points:
        return messages
    options = {"cache_control_injection_points": points}
    _, marked, _ = AnthropicCacheControlHook().get_chat_completion_prompt(
        endpoint.model, messages, options, None, None, {}
    )
    return list(marked)


class _CompatibleOut(Rewritten):
    """One model's form of chat messages. Its arguments are all the settings that bear on that form."""

    messages_field = CHAT_OUT.messages_field

    def __init__(
        self, provider: str, model: str, base_model: str | None, drops_params: bool, thinking: bytes
    ) -> None:
        if drops_params and is_claude(provider, base_model or model):  # litellm counts all their markers.
            raise NotKnown
        self.model = model
        self._provider = provider
        self._thinking = {"thinking": loads(thinking)}
        self._settings = {
            "custom_llm_provider": provider,
            "base_model": base_model,
            "drop_params": drops_params,
        }
        self._config: Any = litellm.utils.ProviderConfigManager.get_provider_chat_config(
            model, litellm.LlmProviders(provider), base_model
        )
        # Azure's replies are read by OpenAI's SDK, and not by its config.
        self.reader = litellm.OpenAIGPTConfig() if provider == "azure" else self._config
        self._moves_system = self._with_roles(_SYSTEM_IN_THE_MIDDLE) != _SYSTEM_IN_THE_MIDDLE
        words = _SYSTEM_IN_THE_MIDDLE[:2]
        self._leaves_words = self.rewrite(words) == words
        system = [{"role": "system", "content": "S"}]
        self._leaves_system = self.rewrite(system) == system

    def place_system(self, body: Json, system: list[Message]) -> tuple[Json, list[Json]]:
        if not system:
            return body, []
        if len(system) > 1 and self._moves_system:
            raise NotKnown
        system = list(map(public, system))
        if self._leaves_system and are_only_words(system, "system"):
            return body, system
        return body, self.with_litellm(self.rewrite, system)

    def knows(self, message: KnownMessage) -> bool:
        if self._provider == "mistral" and message.pictures:  # One changes how litellm writes all the rest.
            return False
        call_ids = [message.tool_call_id, *(call.id for call in message.tool_calls)]
        return not any("__thought__" in each for each in call_ids)  # litellm cuts out Gemini's signatures.

    def write(self, messages: list[Message]) -> list[Json]:
        if self._moves_system and any(message["role"] in SYSTEM_ROLES for message in messages):
            raise NotKnown
        return super().write(messages)

    def write_words(self, messages: list[Message]) -> list[Json]:
        return messages if self._leaves_words else self.rewrite(messages)

    def rewrite(self, messages: list[Message]) -> list[Json]:
        with_roles = self._with_roles(messages)
        body = self._config.transform_request(
            self.model, with_roles, dict(self._thinking), self._settings, {}
        )
        return list(body["messages"])

    def _with_roles(self, messages: list[Message]) -> list[Message]:
        translated = self._config.translate_developer_role_to_system_role(
            messages, model=self.model, custom_llm_provider=self._provider, api_base=None, model_info=None
        )
        return list(translated)


_format_for = lru_cache(256)(_CompatibleOut)

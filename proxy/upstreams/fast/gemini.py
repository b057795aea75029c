"""The way from chat to Gemini's own API."""

import math
from functools import lru_cache
from itertools import pairwise

import litellm
from litellm.llms.vertex_ai.gemini.transformation import transform_system_message

from middleware.messages import SYSTEM_ROLES, Message, public
from middleware.prompt import MemoryPrompt, Prompt
from middleware.support import Json
from middleware.turn import TurnRequest
from middleware.wire import CHAT_OUT, Translator

from ..endpoint import Endpoint
from ..http import Call
from .gemini_reply import GeminiReply
from .messages import KnownMessage, Rewritten, are_only_words, encode_at_once, encode_by_turn
from .settings import bare_model, plain_chat_settings, wants_usage
from .template import QUESTION, STAND_IN, template_for
from .way import NotKnown

_STAND_INS = [{"role": "system", "content": STAND_IN}, *QUESTION]
_STAND_IN_PARTS = [{"text": STAND_IN}]
_TEXT = ["text"]
_ROLES = {"user": "user", "assistant": "model"}
# Tokens. Every model writes the first in one call, and only some can write more than the second.
_SHORT_REPLY, _LONG_REPLY = 8192, 65_536


async def gemini_way(endpoint: Endpoint, request: TurnRequest, prompt: Prompt) -> tuple[Call, Translator]:
    settings = plain_chat_settings(endpoint, request)
    template = await template_for(endpoint, request, _STAND_INS)
    fields = dict(template.fields)
    _take_out_stand_ins(fields)
    model = bare_model(endpoint.provider, endpoint.model)
    _check_reply_is_plain(model, fields.get("generationConfig", {}))
    format = _format_for(model, endpoint.params.get("base_model"), bool(endpoint.params.get("drop_params")))
    encode = encode_by_turn if _turns_alternate(prompt) else encode_at_once
    body = await encode(format, fields, endpoint, request, prompt)
    return template.filled(body, CHAT_OUT), GeminiReply(model, wants_usage(settings))


def _take_out_stand_ins(fields: Json) -> None:
    """Raises NotKnown if litellm has moved or added to them, as for a model that takes no system prompt."""
    system, contents = fields.pop("system_instruction", None), fields.pop("contents", None)
    if system != {"parts": _STAND_IN_PARTS} or contents != [{"role": "user", "parts": _STAND_IN_PARTS}]:
        raise NotKnown


def _check_reply_is_plain(model: str, config: Json) -> None:
    """Raises NotKnown unless the reply will be one candidate, without pictures or sound, from one call."""
    known = litellm.model_cost.get(f"gemini/{model}", {})
    is_text = known.get("mode", "chat") == "chat" and known.get("supported_output_modalities", _TEXT) == _TEXT
    is_one = config.get("candidate_count", 1) == config.get("candidateCount", 1) == 1
    # A model that writes very long replies pauses in them, and litellm has it go on, up to the limit set.
    writes_long = known.get("max_output_tokens", math.inf) > _LONG_REPLY
    limit = config.get("max_output_tokens")
    may_pause = writes_long and isinstance(limit, int) and limit > _SHORT_REPLY
    if may_pause or not (is_text and is_one):
        raise NotKnown


def _turns_alternate(prompt: Prompt) -> bool:
    """Whether each turn ends with a reply, and the next starts with a question. litellm joins any others."""
    if not isinstance(prompt, MemoryPrompt):
        return False
    turns = *prompt.preamble, *prompt.digest, *prompt.history, *prompt.recalled, prompt.open
    if not all(turn.messages for turn in turns):
        return False
    return all(
        earlier.messages[-1]["role"] == "assistant" and later.messages[0]["role"] == "user"
        for earlier, later in pairwise(turns)
    )


class _GeminiOut(Rewritten):
    """One model's `contents`. Its arguments are all the settings that bear on them."""

    messages_field = "contents"

    def __init__(self, model: str, base_model: str | None, drops_params: bool) -> None:
        self._model = model
        self._settings = {"base_model": base_model, "drop_params": drops_params}
        self._config = litellm.GoogleAIStudioGeminiConfig()

    def place_system(self, body: Json, system: list[Message]) -> tuple[Json, list[Json]]:
        if not system:
            return body, []
        system = [public(message) | {"role": "system"} for message in system]
        if are_only_words(system, "system"):
            instruction = {"parts": [{"text": message["content"]} for message in system]}
        else:
            instruction, _ = self.with_litellm(lambda known: transform_system_message(True, known), system)
        return body | {"system_instruction": instruction}, []

    def knows(self, message: KnownMessage) -> bool:
        """litellm fetches links, sets one resolution for all pictures, and makes a cache for a marker."""
        if message.cache_control or any(part.cache_control for part in message.parts):
            return False
        return all(
            each.url.startswith("data:") and each.detail in (None, "auto") for each in message.pictures
        )

    def write(self, messages: list[Message]) -> list[Json]:
        if not messages or any(message["role"] in SYSTEM_ROLES for message in messages):
            raise NotKnown
        return super().write(messages)

    def write_words(self, messages: list[Message]) -> list[Json]:
        contents: list[Json] = []
        for message in messages:
            role = _ROLES[message["role"]]
            if not contents or contents[-1]["role"] != role:
                contents.append({"role": role, "parts": []})
            contents[-1]["parts"].append({"text": message["content"]})
        return contents

    def rewrite(self, messages: list[Message]) -> list[Json]:
        return list(self._config.transform_messages(messages, self._model, self._settings))


_format_for = lru_cache(256)(_GeminiOut)

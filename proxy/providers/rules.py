"""What each provider accepts in a prompt, where neither the safe default nor litellm sees to it."""

import re
from typing import Any
from urllib.parse import urlsplit
from zlib import crc32

from middleware.messages import BLOCKS, ITEMS, Message, calls_of
from middleware.prompt import PromptRules
from middleware.wire import BREAKPOINTS, CACHE_CONTROL, UniqueIds

_DEFAULT = PromptRules("")
_NOTHING: frozenset[str] = frozenset()
_GPT_VERSION = re.compile(r"[/:]gpt-(\d)(?:\.(\d+))?\b")
_ANY_ID = re.compile(r".+")
# Anthropic runs some tools itself. litellm shows them as calls, but they must not be answered.
_HOSTED_CALLS = ("srvtoolu_",)


def rules_for(provider: str, model: str, api_base: str | None) -> PromptRules:
    """An `openai/` route may lead anywhere, so the host and the model's name count too."""
    host = urlsplit(api_base or "").hostname or ""
    served_by, name = f"{provider} {host}", model.lower()
    rules: dict[str, Any] = {}
    if "mistral" in served_by or "codestral" in served_by:
        rules = {
            "reasoning": _NOTHING,
            "call_id": re.compile(r"[a-zA-Z0-9]{9}"),
            "takes_custom_calls": False,
            "user_may_follow_result": False,
            "is_strict": True,
        }
    elif "groq" in served_by or "cerebras" in served_by:
        rules = {"reasoning": _NOTHING, "is_strict": True}
    elif is_claude(provider, model):
        # A signature holds only while everything before it is unchanged, which a cut in history undoes.
        rules = {
            "reasoning": frozenset([BLOCKS]),
            "cache_mark": CACHE_CONTROL.field,
            "signed": frozenset(("thinking_blocks", "reasoning_details", ITEMS)),
            "call_id": re.compile(r"[a-zA-Z0-9_-]{1,64}"),
            "takes_custom_calls": False,
        }
    elif provider in ("gemini", "vertex_ai", "vertex_ai_beta"):
        rules = {
            "reasoning": frozenset(("provider_specific_fields", ITEMS)),
            "call_id": _ANY_ID,
            "takes_custom_calls": False,
        }
    elif host.endswith("googleapis.com"):
        # Gemini wants a signature on each open call, and takes this one for calls that it did not make.
        unsigned = {"google": {"thought_signature": "skip_thought_signature_validator"}}
        rules = {"open_call_defaults": {"extra_content": unsigned}}
    elif provider in ("openai", "litellm_proxy") and re.search("deepseek|kimi|moonshot", f"{host} {name}"):
        rules = {"reply_defaults": {"reasoning_content": " "}}
    elif "gemini" in name:
        rules = {"reasoning": _DEFAULT.reasoning | {"provider_specific_fields"}}
    elif provider == "openai" and _needs_breakpoints(name):
        rules = {"cache_mark": BREAKPOINTS.field}
    if api_base:
        model = f"{model}#{crc32(api_base.encode()) & 0xFFFF:04x}"
    return PromptRules(model, hosted_calls=_HOSTED_CALLS, **rules)


def is_claude(provider: str, model: str) -> bool:
    return provider == "anthropic" or "claude" in model.lower()


def _needs_breakpoints(model: str) -> bool:
    """From GPT-5.6 on, OpenAI finds a cached prefix only where a breakpoint was."""
    version = _GPT_VERSION.search(model)
    return version is not None and (int(version[1]), int(version[2] or 0)) >= (5, 6)


def make_ids_unique(messages: list[Message]) -> None:
    """For chat messages on their way to Claude."""
    ids = UniqueIds()
    for message in messages:
        if calls := calls_of(message):
            ids.start_round()
        for call in calls:
            call["id"] = ids.for_call(call["id"])
        if "tool_call_id" in message:
            message["tool_call_id"] = ids.for_result(message["tool_call_id"])

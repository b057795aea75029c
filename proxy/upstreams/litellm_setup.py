"""All that we change in litellm. Tests fail if an upgrade undoes any of it: see test_litellm_contract.py."""

import logging
from functools import cache
from typing import Any

import litellm
from litellm.litellm_core_utils.prompt_templates.common_utils import (
    DefsInliningBudgetExceededError,
    unpack_defs,
)
from litellm.llms.custom_httpx.http_handler import AsyncHTTPHandler
from litellm.llms.vertex_ai import common_utils as gemini_schemas

from middleware.support import Json, dumps

from .litellm_http import create_transport

_LOGGERS = ("LiteLLM", "LiteLLM Router", "LiteLLM Proxy")
_MOST_GROWTH = 100  # Times a schema's own size.


@cache
def set_up_litellm() -> None:
    litellm.suppress_debug_info = True
    litellm.disable_streaming_logging = True
    for name in _LOGGERS:  # Its warnings can quote messages.
        logging.getLogger(name).setLevel(logging.CRITICAL)
    AsyncHTTPHandler.create_aiohttp_transport = staticmethod(create_transport)
    gemini_schemas.unpack_defs = _unpack_within_limit
    _keep_refusals()


def _unpack_within_limit(schema: Json, definitions: Json) -> None:
    """For Gemini, litellm writes out each `$ref` with no limit, and 2 kB of them can make gigabytes."""
    try:
        unpack_defs(schema, definitions, max_inlined_bytes=_MOST_GROWTH * len(dumps([schema, definitions])))
    except DefsInliningBudgetExceededError:
        message = f"A schema would grow over {_MOST_GROWTH} times when each `$ref` is written out for Gemini."
        raise litellm.BadRequestError(message, model="", llm_provider="gemini") from None


def _keep_refusals() -> None:
    """litellm drops a chunk that holds only the text of a refusal, taking it for an empty one."""
    has_content = litellm.CustomStreamWrapper.is_chunk_non_empty

    def has_content_or_refusal(
        stream: Any, completion_obj: Any, model_response: Any, response_obj: Any
    ) -> bool:
        if has_content(stream, completion_obj, model_response, response_obj):
            return True
        return bool(getattr(model_response.choices[0].delta, "refusal", None))

    litellm.CustomStreamWrapper.is_chunk_non_empty = has_content_or_refusal
